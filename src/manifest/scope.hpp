#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "manifest/manifest.hpp"
#include "ops/case.hpp"

namespace halfcheck {

using Strides = std::map<std::string, Shape, std::less<>>;  // By tensor, in elements.

// Whether the op defines the case, and has an answer to it.
bool is_valid(const Case& recipe);

// What the names in a manifest's expressions mean for one case, on one architecture.
class Scope {
 public:
  Scope(const Manifest& manifest, const Case& recipe, int arch)
      : manifest_(&manifest), recipe_(&recipe), arch_(arch) {}

  // Every name that a manifest need not define itself.
  static std::vector<std::string> given_names(const Op& op);

  // The same scope inside a repeated step.
  Scope in_pass(std::int64_t pass) const;
  Scope with_strides(Strides strides) const;

  std::optional<Value> lookup(std::string_view name) const;
  Value evaluate(const Expression& expression) const;
  bool holds(const Expression& expression) const;
  // As holds(), but false where the expression has no value.
  bool meets(const Expression& condition) const;

  // What an expression can be over all cases that differ from this one only in numbers and in
  // which inputs are present.
  Outcomes outcomes(const Expression& expression) const;

  const Manifest& manifest() const { return *manifest_; }
  const Case& recipe() const { return *recipe_; }
  int arch() const { return arch_; }
  std::int64_t pass() const { return pass_; }
  // Of the tensors that have gaps.
  const Strides& strides() const;

 private:
  Outcomes outcomes_of(std::string_view name) const;
  std::int64_t stride(const Axis& axis) const;

  const Manifest* manifest_;
  const Case* recipe_;
  int arch_;
  std::int64_t pass_ = 0;
  mutable std::optional<Strides> strides_;
  // Each definition is worked out once, however many others use it.
  mutable Values defined_;
  mutable std::map<std::string, Outcomes, std::less<>> defined_outcomes_;
};

}  // namespace halfcheck
