#pragma once

#include "bounds/functions.hpp"

// Activations. Each admits the usual stable ways to write it. Those here have no branches.
namespace halfcheck {

// x times a gate between 0 and 1. At -inf the gate is a zero weight: NaN and -0 are both in use.
inline Estimate gated(double x, const Estimate& gate) {
  return unless_excused(exact(x) * gate, one_if(x == -infinity));
}

// x * (1 + odd) / 2, whose factors may meet in any order. `gate` is (1 + odd) / 2 without the
// cancellation, which f64 suffers too.
inline Estimate half_gated(double x, const Estimate& one_plus_odd, double gate) {
  const Estimate result =
      either(exact(x) * exact(0.5) * one_plus_odd, exact(x) * one_plus_odd * exact(0.5));
  return unless_excused({x * gate, std::abs(x) == infinity ? 0 : result.error},
                        one_if(x == -infinity));
}

// Those who declare tanh.approx use it for this too.
inline Estimate logistic(const Estimate& x, const Contract& contract) {
  const Estimate plain = sigmoid(x);
  if (!contract.tanh_approx) return plain;
  return either(plain, exact(0.5) + exact(0.5) * tanh({x.value / 2, x.error / 2}, contract));
}

// x / (1 + exp(-x)) errs more only where the result is subnormal.
inline Estimate silu(double x, const Contract& contract) {
  const Estimate product = gated(x, logistic(exact(x), contract));
  const Estimate quotient = exact(x) / (exact(1) + exp(exact(-x)));
  return selected(std::abs(x) < 1, either(product, quotient), product);
}

// It is also written 2 sigmoid(2x), which does not cancel, and 2 - 2 sigmoid(-2x).
inline Estimate one_plus_tanh(const Estimate& x, const Contract& contract) {
  const Estimate by_exp = exact(1) - exact(2) * sigmoid(exact(-2) * x);
  return either(exact(2) * sigmoid(exact(2) * x), exact(1) + either(tanh(x, contract), by_exp));
}

// Past |x| = 32 the gate is 0 or 1 in f32, even once the cube has overflowed.
inline Estimate gelu_by_tanh(double x, const Contract& contract) {
  const Estimate near = exact(std::abs(x) > 32 ? std::copysign(32, x) : x);
  const Estimate u = constant(std::numbers::sqrt2 * std::numbers::inv_sqrtpi) *
                     (near + constant(0.044715) * near * near * near);
  const Estimate doubled = one_plus_tanh(u, contract);
  return half_gated(x, doubled, doubled.value / 2);
}

Estimate gelu_by_erf(double x);
Estimate softplus(double x);

}  // namespace halfcheck
