#include "bounds/activations.hpp"

#include <numbers>

namespace halfcheck {

// max(x, 0) + log1p(exp(-|x|)). Above 0 nothing cancels, so log(1 + exp(x)) is sound too until it
// overflows. Returning x past 20, as PyTorch does, errs by e^-20, far less than the last add may.
Estimate softplus(double x) {
  const Estimate stable = exact(std::max(x, 0.0)) + log1p(exp(exact(-std::abs(x))));
  const Estimate growth = exp(exact(x));
  if (!(x > 0 && growth.largest() < formats::f32.max())) return stable;
  return either(stable, log(exact(1) + growth));
}

Estimate gelu_by_erf(double x) {
  const Estimate scaled = exact(x) / constant(std::numbers::sqrt2);
  return half_gated(x, exact(1) + erf(scaled), std::erfc(-scaled.value) / 2);
}

}  // namespace halfcheck
