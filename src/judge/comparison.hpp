#pragma once

#include <functional>

#include "bounds/expectation.hpp"
#include "judge/judgement.hpp"
#include "judge/zero_probe.hpp"

namespace halfcheck {

using Reference = std::function<void(Expectation&)>;

// Judges every element of `got`, of any dtype. Bounds are those of f32 arithmetic, so an f64 output
// is first rounded to f32.
Judgement compare(const Tensor& got, const Contract& contract, const Reference& reference,
                  ZerosFail zeros = ZerosFail::somewhere, const std::string& name = "out");

// Whether that would be a pass by bounds that rule out zeros. It stops at the first wrong element.
bool passes(const Tensor& got, const Contract& contract, const Reference& reference);

struct Collected {
  std::vector<Estimate> estimates;
  std::optional<RoundingRule> exact_rule;
  AddendsOf addends;
};

// All of a reference's estimates at once, for small outputs.
Collected collect(std::int64_t size, const Contract& contract, const Reference& reference);

}  // namespace halfcheck
