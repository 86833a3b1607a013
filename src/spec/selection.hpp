#pragma once

#include <algorithm>
#include <functional>

#include "spec/spec.hpp"

namespace halfcheck {

// The flags that filter or override specs.
struct Selection {
  std::vector<const Op*> ops;
  std::vector<DType> dtypes;
  std::vector<Values> shapes;
  Values attributes;
  std::vector<Case> cases;
  std::optional<SubjectChoice> subject;
  std::optional<Size> size;
  std::optional<std::uint64_t> seed;
  Contract contract;
  bool deterministic = false;
  Values cublas;
  std::optional<double> min_judged;
  KnownOps known_ops;  // With those of the specs and of --ops.
};

// An empty filter admits everything.
template <class Item>
bool admits(const std::vector<Item>& filter, const Item& item) {
  return filter.empty() || std::ranges::count(filter, item) > 0;
}

// The specs' checks as the flags leave them. With no spec, a check for each op that was named, or
// else for each that is `on_offer`. Throws InputError for a name that no selected op has.
std::vector<Check> select_checks(std::vector<Check> from_specs, const Selection& selection,
                                 const std::function<bool(const Op&)>& on_offer);

}  // namespace halfcheck
