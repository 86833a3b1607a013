#pragma once

#include <numbers>

#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"
#include "bounds/vector_exp.hpp"

// The f32 functions that the contract allows, each at the accuracy that CUDA documents for its
// fastest form. CUDA counts ulps from the rounded result, so each figure gains a half.
namespace halfcheck {

// A choice with no branch, so that a loop over it vectorises.
inline Estimate selected(bool takes_first, const Estimate& a, const Estimate& b) {
  return {takes_first ? a.value : b.value, takes_first ? a.error : b.error,
          takes_first ? a.drift : b.drift, takes_first ? a.noise : b.noise};
}

// __expf: 2 + floor(1.173 |x|) ulp. The part that grows comes from rounding the argument, so it
// stays relative below f32's normal range. There the result may be flushed, and far below it is 0.
inline Estimate exp(const Estimate& x) {
  const double value = vector_exp(x.value);
  const double highest = vector_exp(x.value + x.error);
  const double of_argument = 1.173 * x.largest() * f32_ulp * highest;
  const Estimate plain =
      widened(computed(value, 2.5, Influence{x, highest}), value < infinity ? of_argument : 0);
  const double least = plain.smallest();
  const Estimate result = widened(plain, least < formats::f32.min_normal() ? least : 0);
  return selected(highest < formats::f32.min_subnormal() / 4, {value, highest}, result);
}

// ex2.approx: 2 ulp, and exact for an integer from -149 to 127. A kernel may instead take exp(x ln
// 2).
inline Estimate exp2(const Estimate& x) {
  const Estimate result = exp(x * constant(std::numbers::ln2));
  const double whole = nearest_integer(x.value);
  const double is_inexact =
      x.error + std::abs(x.value - whole) + one_if(std::abs(whole + 11) > 138);
  const auto power =
      std::bit_cast<double>(std::bit_cast<std::uint64_t>(whole + (0x1p52 + 1023)) << 52);
  return selected(is_inexact == 0, exact(power), result);
}

// expm1f: 1 ulp. It has no fast form.
inline Estimate expm1(const Estimate& x) {
  return computed(std::expm1(x.value), 1.5, Influence{x, std::exp(x.value + x.error)});
}

// log1pf: 1 ulp. It has no fast form.
inline Estimate log1p(const Estimate& x) {
  const double lowest = 1 + x.value - x.error;
  if (x.error > 0 && lowest <= 0) return unjudged(std::log1p(x.value));
  return computed(std::log1p(x.value), 1.5, Influence{x, 1 / lowest});
}

// __logf: 2^-21.41 absolute on [0.5, 2], and 3 ulp elsewhere.
inline Estimate log(const Estimate& x) {
  const double value = std::log(x.value);
  if (x.error > 0 && x.smallest() == 0) return unjudged(value);
  const Estimate result = computed(value, 3.5, Influence{x, 1 / x.smallest()});
  const bool is_near_one = x.value > 0 && x.largest() >= 0.5 && x.smallest() <= 2;
  return is_near_one ? widened(result, 3.59e-7) : result;
}

// As log(x) / ln 2, which covers lg2.approx, and exact for a power of two.
inline Estimate log2(const Estimate& x) {
  if (x.error == 0 && is_power_of_two(x.value)) return exact(std::log2(x.value));
  Estimate result = log(x) / constant(std::numbers::ln2);
  result.value = std::log2(x.value);
  return result;
}

// __powf is exp(y log x). A negative power may also be the reciprocal of a positive one.
inline Estimate pow(const Estimate& x, const Estimate& y) {
  const double value = std::pow(x.value, y.value);
  const bool is_plain = x.value != 0 && std::isfinite(x.value + y.value) && !std::isnan(value);
  if (!is_plain) return x.error + y.error == 0 ? exact(value) : unjudged(value);
  Estimate result = exp(log(x.value < 0 ? -x : x) * y);
  result.value = value;
  return y.value < 0 ? computed(value, 2.5, Influence{result, 1}) : result;
}

// __sinf and __cosf first scale the angle to turns, which costs 1.5 ulp of it, and are then within
// 2^-21.19. An angle that is off by d moves the result by at most d (|slope| + d / 2).
inline Estimate sinusoid(const Estimate& angle, double value, double slope) {
  if (overflows_f32(angle)) return unjudged(value);
  if (std::isnan(value)) return exact(value);
  const double off = angle.error + 1.5 * f32_ulp * angle.largest();
  return {value, std::min(off * (std::abs(slope) + off / 2), 2.0) + 4.18e-7};
}

inline Estimate sin(const Estimate& x) { return sinusoid(x, std::sin(x.value), std::cos(x.value)); }
inline Estimate cos(const Estimate& x) { return sinusoid(x, std::cos(x.value), std::sin(x.value)); }

// sqrt.approx is within 2^-23 relative, and x * rsqrtf(x), its usual stand-in, 3 ulp.
inline Estimate sqrt(const Estimate& x) {
  const double value = std::sqrt(x.value);
  return computed(value, 3,
                  Influence{x, 1 / std::max(value + std::sqrt(x.smallest()), std::sqrt(x.error))});
}

// rsqrtf is within 2 ulp. The reciprocal of an approximate root errs by 1 + 2.5.
inline Estimate rsqrt(const Estimate& x) {
  const double value = 1 / std::sqrt(x.value);
  const double least = x.smallest();
  return unless_excused(computed(value, 3.5, Influence{x, 0.5 / (least * std::sqrt(least))}),
                        least == 0 ? x.error : 0);
}

// tanhf: 2 ulp. tanh.approx: 2^-11 relative.
inline Estimate tanh(const Estimate& x, const Contract& contract) {
  const double size = std::abs(x.value);
  const double decay = vector_exp(-2 * size);
  const double by_exp = (1 - decay) / (1 + decay);
  const double by_series = size - size * size * size / 3;
  const double least_decay = vector_exp(-2 * x.smallest());
  const double steepest = 4 * least_decay / ((1 + least_decay) * (1 + least_decay));
  return computed(std::copysign(size < 0x1p-12 ? by_series : by_exp, x.value),
                  contract.tanh_approx ? 0x1p-11 / f32_ulp : 2.5, Influence{x, steepest});
}

// erff: 2 ulp. Its slope is 2 / sqrt(pi) * exp(-x^2).
inline Estimate erf(const Estimate& x) {
  const double steepest = x.error == 0 ? 0 : 1.1284 * std::exp(-x.smallest() * x.smallest());
  return computed(std::erf(x.value), 2.5, Influence{x, steepest});
}

// 1 / (1 + exp(-x)). Where exp(-x) overflows f32, that formula gives 0.
inline Estimate sigmoid(const Estimate& x) {
  const Estimate growth = exp(-x);
  const Estimate tail = exp(x);
  const double is_in_tail = x.error < infinity ? growth.value : 0;
  return selected(is_in_tail > 0x1p126, {tail.value, std::max(tail.error, tail.value)},
                  exact(1) / (exact(1) + growth));
}

}  // namespace halfcheck
