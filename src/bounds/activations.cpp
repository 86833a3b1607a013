#include "bounds/activations.hpp"

#include <numbers>

#include "bounds/functions.hpp"

namespace halfcheck {
namespace {

// x times a gate between 0 and 1. At -inf the gate is a zero weight: NaN and -0 are both in use.
Estimate gated(double x, const Estimate& gate) {
  return x == -infinity ? unjudged(NAN) : exact(x) * gate;
}

// x * (1 + odd) / 2, whose factors may meet in any order. `gate` is (1 + odd) / 2 without the
// cancellation, which f64 suffers too.
Estimate half_gated(double x, const Estimate& one_plus_odd, double gate) {
  if (std::isinf(x)) return gated(x, exact(gate));
  const Estimate result =
      either(exact(x) * exact(0.5) * one_plus_odd, exact(x) * one_plus_odd * exact(0.5));
  return {x * gate, result.error};
}

}  // namespace

// Those who declare tanh.approx use it for this too.
Estimate logistic(const Estimate& x, const Contract& contract) {
  const Estimate plain = sigmoid(x);
  if (!contract.tanh_approx) return plain;
  return either(plain, exact(0.5) + exact(0.5) * tanh({x.value / 2, x.error / 2}, contract));
}

// x / (1 + exp(-x)) errs more only where the result is subnormal.
Estimate silu(double x, const Contract& contract) {
  const Estimate product = gated(x, logistic(exact(x), contract));
  return std::abs(x) < 1 ? either(product, exact(x) / (exact(1) + exp(exact(-x)))) : product;
}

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

// It is also written 2 sigmoid(2x), which does not cancel, and 2 - 2 sigmoid(-2x).
Estimate one_plus_tanh(const Estimate& x, const Contract& contract) {
  const Estimate by_exp = exact(1) - exact(2) * sigmoid(exact(-2) * x);
  return either(exact(2) * sigmoid(exact(2) * x), exact(1) + either(tanh(x, contract), by_exp));
}

// Past |x| = 32 the gate is 0 or 1 in f32, even once the cube has overflowed.
Estimate gelu_by_tanh(double x, const Contract& contract) {
  const Estimate near = exact(std::clamp(x, -32.0, 32.0));
  const Estimate u = constant(std::numbers::sqrt2 * std::numbers::inv_sqrtpi) *
                     (near + constant(0.044715) * near * near * near);
  const Estimate doubled = one_plus_tanh(u, contract);
  return half_gated(x, doubled, doubled.value / 2);
}

}  // namespace halfcheck
