#pragma once

#include <cmath>
#include <limits>

#include "formats/float_format.hpp"

namespace halfcheck {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// An exact value, and how far a legal kernel's f32 value may be from it. Written with these, an
// op's baseline formula derives its own bound.
struct Estimate {
  double value = 0;
  double error = 0;  // Infinite where any result is excused.

  bool is_unjudged() const { return error == infinity; }
  double largest() const { return std::abs(value) + error; }
  double smallest() const { return std::max(std::abs(value) - error, 0.0); }
};

inline Estimate exact(double value) { return {value}; }
inline Estimate unjudged(double value) { return {value, infinity}; }

// One ulp of f32, relative to the value, at most. It also covers an add that truncates.
inline constexpr double f32_ulp = formats::f32.epsilon();

inline bool is_power_of_two(double x) {
  return x != 0 && std::bit_cast<std::uint64_t>(x) << 12 == 0;
}

inline bool fits_f32(double x) { return static_cast<double>(static_cast<float>(x)) == x; }

// Past f32's range, the baseline formula itself has overflowed.
inline bool overflows_f32(const Estimate& x) {
  return x.is_unjudged() || (std::isfinite(x.value) && x.largest() > formats::f32.max());
}

// The result of one f32 operation that is accurate to `ulps`, whose operands' errors move it by at
// most `inherited`. NaN and infinity are exact.
template <class... Operands>
Estimate computed(double value, double inherited, double ulps, const Operands&... operands) {
  if ((overflows_f32(operands) || ...)) return unjudged(value);
  if (!std::isfinite(value)) return exact(value);
  const double largest = std::abs(value) + inherited;
  if (largest == 0) return exact(value);
  return {value, inherited + ulps * std::max(largest * f32_ulp, formats::f32.min_subnormal())};
}

// IEEE add and multiply are exact when their result fits.
inline double basic_ulps(double value, double inherited) {
  return inherited == 0 && fits_f32(value) ? 0 : 1;
}

// An attribute or a count, as a kernel holds it.
inline Estimate constant(double value) { return computed(value, 0, basic_ulps(value, 0) / 2); }

inline Estimate operator-(Estimate a) {
  a.value = -a.value;
  return a;
}

inline Estimate operator+(const Estimate& a, const Estimate& b) {
  const double value = a.value + b.value;
  const double inherited = a.error + b.error;
  return computed(value, inherited, basic_ulps(value, inherited), a, b);
}

inline Estimate operator-(const Estimate& a, const Estimate& b) { return a + -b; }

inline Estimate operator*(const Estimate& a, const Estimate& b) {
  const double value = a.value * b.value;
  const double inherited = a.error * b.largest() + std::abs(a.value) * b.error;
  // Infinity times a value that may be zero, or of either sign, may be anything.
  if (std::isinf(value) && (a.smallest() == 0 || b.smallest() == 0)) return unjudged(value);
  return computed(value, inherited, basic_ulps(value, inherited), a, b);
}

// The approximate divide is within 2 ulp of the rounded quotient, so 2.5 of the exact one, and is
// exact for a power of two. It returns 0 for a divisor past 2^126.
inline Estimate operator/(const Estimate& a, const Estimate& b) {
  const double value = a.value / b.value;
  if (b.error > 0 && b.smallest() == 0) return unjudged(value);
  if (std::isinf(b.value)) return computed(value, 0, 0, a, b);
  double inherited = (a.error + std::abs(value) * b.error) / b.smallest();
  if (b.largest() > 0x1p126) inherited += std::abs(value);
  const bool only_scales = b.error == 0 && is_power_of_two(b.value);
  return computed(value, inherited, only_scales ? basic_ulps(value, inherited) : 2.5, a, b);
}

// Admits both of two ways to compute one value.
inline Estimate either(const Estimate& a, const Estimate& b) {
  return {a.value, std::max(a.error, b.error)};
}

// For a rounding to `format` that the op allows on the way. Overflow there is not allowed.
inline Estimate maybe_rounded(const Estimate& x, const FloatFormat& format) {
  if (x.is_unjudged() || !std::isfinite(x.value)) return x;
  Estimate widened = x;
  for (const double end : {x.value - x.error, x.value + x.error}) {
    const double rounded = round_to(end, format, {.overflow = Overflow::saturate});
    if (std::abs(rounded - end) > format.ulp(end) / 2) continue;
    widened.error = std::max(widened.error, std::abs(rounded - x.value));
  }
  return widened;
}

}  // namespace halfcheck
