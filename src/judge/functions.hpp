#pragma once

#include "judge/estimate.hpp"

// The f32 functions that the default contract allows, each at the accuracy that CUDA documents for
// its fastest form. CUDA counts ulps from the rounded result, so each figure gains a half.
namespace halfcheck {

// __expf: 2 + floor(1.173 |x|) ulp. A result below f32's normal range may be flushed.
inline Estimate exp(const Estimate& x) {
  const double value = std::exp(x.value);
  if (value == 0) return computed(0, 0, 0, x);
  const double inherited = x.error == 0 ? 0 : value * std::expm1(x.error);
  Estimate result = computed(value, inherited, 2.5 + 1.173 * x.largest(), x);
  if (result.smallest() < formats::f32.min_normal()) result.error = std::max(result.error, value);
  return result;
}

// 1 / (1 + exp(-x)). Where exp(-x) overflows f32, that formula gives 0.
inline Estimate sigmoid(const Estimate& x) {
  const Estimate growth = exp(-x);
  if (!x.is_unjudged() && std::isfinite(x.value) && growth.value > 0x1p126) {
    const double value = std::exp(x.value);
    return {value, value * std::exp(x.error)};
  }
  return exact(1) / (exact(1) + growth);
}

}  // namespace halfcheck
