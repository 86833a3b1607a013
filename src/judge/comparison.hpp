#pragma once

#include <functional>

#include "judge/expectation.hpp"
#include "judge/judgement.hpp"

namespace halfcheck {

using Reference = std::function<void(Expectation&)>;

// Judges every element of `got`, which is bool, or f32 or a narrower float type.
Judgement compare(const Tensor& got, const Contract& contract, const Reference& reference);

// Whether that would be a pass by bounds that rule out zeros. It stops at the first wrong element.
bool passes(const Tensor& got, const Contract& contract, const Reference& reference);

struct Collected {
  std::vector<Estimate> estimates;
  std::optional<RoundingRule> exact_rule;
};

// All of a reference's estimates at once, for small outputs.
Collected collect(std::int64_t size, const Contract& contract, const Reference& reference);

}  // namespace halfcheck
