#pragma once

#include <cmath>
#include <concepts>
#include <limits>

#include "formats/float_format.hpp"

namespace halfcheck {

inline constexpr double infinity = std::numeric_limits<double>::infinity();

// An exact value, and how far a legal kernel's f32 value may be from it. Written with these, an
// op's baseline formula derives its own bound.
struct Estimate {
  double value = 0;
  double error = 0;  // In the worst case. Infinite where any result is excused.
  // What the least accurate legal kernel really does, which statistics hold outputs to: the error
  // that may be one-sided or shared between outputs, and the RMS of the rest. The default leaves
  // only the worst case.
  double drift = error;
  double noise = 0;

  bool is_unjudged() const { return error == infinity; }
  double largest() const { return std::abs(value) + error; }
  double smallest() const { return std::max(std::abs(value) - error, 0.0); }
};

inline Estimate exact(double value) { return {value}; }
inline Estimate unjudged(double value) { return {value, infinity}; }

// Allows a further error, which may be one-sided.
inline Estimate widened(const Estimate& x, double more) {
  return {x.value, x.error + more, x.drift + more, x.noise};
}

// One ulp of f32, relative to the value, at most. It also covers an add that truncates.
inline constexpr double f32_ulp = formats::f32.epsilon();

inline bool is_power_of_two(double x) {
  return x != 0 && std::bit_cast<std::uint64_t>(x) << 12 == 0;
}

// For |x| < 2^51, with ties to even.
inline double nearest_integer(double x) { return (x + 0x1.8p52) - 0x1.8p52; }

// For a finite x, with ties to even, as if the format had no largest value.
inline double nearest_in(const FloatFormat& format, double x) {
  const double shift = 0x1.8p52 * format.ulp(x);
  return (x + shift) - shift;
}

inline bool fits_f32(double x) { return static_cast<double>(static_cast<float>(x)) == x; }

// The arithmetic below selects between doubles and never branches, so that loops over it vectorise.
inline double one_if(bool is_true) { return is_true ? 1 : 0; }

// `x`, or where `is_excused` is positive, any result.
inline Estimate unless_excused(const Estimate& x, double is_excused) {
  return {x.value, is_excused > 0 ? infinity : x.error, is_excused > 0 ? infinity : x.drift,
          is_excused > 0 ? 0 : x.noise};
}

// Past f32's range, the baseline formula itself has overflowed.
inline bool overflows_f32(const Estimate& x) {
  const double size = std::abs(x.value);
  return (size < infinity ? size : 0) + x.error > formats::f32.max();
}

// An operand, and the most that the result changes for each unit of its error.
struct Influence {
  const Estimate& operand;
  double slope;

  double of(double operand_error) const {
    const double change = slope * operand_error;
    return operand_error == 0 ? 0 : change;
  }
};

// The result of one f32 operation that is accurate to `ulps`, if it and its operands are ordinary:
// finite, judged, and within f32's range.
template <std::same_as<Influence>... Inputs>
Estimate ordinary_result(double value, double ulps, const Inputs&... inputs) {
  const double inherited = (-0.0 + ... + inputs.of(inputs.operand.error));
  const double largest = std::abs(value) + inherited;
  const double rounding = ulps * std::max(largest * f32_ulp, formats::f32.min_subnormal());
  const double own = largest == 0 ? 0 : rounding;
  return {value, inherited + own, (-0.0 + ... + inputs.of(inputs.operand.drift)) + own,
          (-0.0 + ... + inputs.of(inputs.operand.noise))};
}

// The same for any values. NaN and infinity are exact.
template <std::same_as<Estimate>... Operands>
Estimate with_specials(const Estimate& x, const Operands&... operands) {
  const auto if_finite = [size = std::abs(x.value)](double error) {
    return size < infinity ? error : 0;
  };
  return unless_excused(
      {x.value, if_finite(x.error), if_finite(x.drift), if_finite(x.noise)},
      (if_finite(x.error < infinity ? 0 : 1) + ... + one_if(overflows_f32(operands))));
}

template <std::same_as<Influence>... Inputs>
Estimate computed(double value, double ulps, const Inputs&... inputs) {
  return with_specials(ordinary_result(value, ulps, inputs...), inputs.operand...);
}

// IEEE add and multiply are exact when their operands are, and their result fits.
inline double basic_ulps(double value, const Estimate& a, const Estimate& b) {
  const double lost = std::abs(nearest_in(formats::f32, value) - value);
  return a.error + b.error + lost == 0 ? 0 : 1;
}

// An attribute or a count, as a kernel holds it.
inline Estimate constant(double value) { return computed(value, fits_f32(value) ? 0 : 0.5); }

inline Estimate operator-(Estimate a) {
  a.value = -a.value;
  return a;
}

inline Estimate ordinary_sum(const Estimate& a, const Estimate& b) {
  const double value = a.value + b.value;
  return ordinary_result(value, basic_ulps(value, a, b), Influence{a, 1}, Influence{b, 1});
}

inline Estimate ordinary_product(const Estimate& a, const Estimate& b) {
  const double value = a.value * b.value;
  return ordinary_result(value, basic_ulps(value, a, b), Influence{a, b.largest()},
                         Influence{b, std::abs(a.value)});
}

// The approximate divide is within 2 ulp of the rounded quotient, so 2.5 of the exact one, and is
// exact for a power of two.
inline Estimate ordinary_quotient(const Estimate& a, const Estimate& b) {
  const double value = a.value / b.value;
  const double slope = 1 / b.smallest();
  const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(b.value) & 0xFFFULL << 52);
  const double if_scaling = basic_ulps(value, a, b);
  const double ulps = std::abs(b.value - binade) + b.error == 0 ? if_scaling : 2.5;
  return ordinary_result(value, ulps, Influence{a, slope}, Influence{b, std::abs(value) * slope});
}

inline Estimate operator+(const Estimate& a, const Estimate& b) {
  return with_specials(ordinary_sum(a, b), a, b);
}

inline Estimate operator-(const Estimate& a, const Estimate& b) { return a + -b; }

// Infinity times a value that may be zero, or of either sign, may be anything.
inline Estimate operator*(const Estimate& a, const Estimate& b) {
  const Estimate product = with_specials(ordinary_product(a, b), a, b);
  const double may_be_zero =
      one_if(std::abs(a.value) <= a.error) + one_if(std::abs(b.value) <= b.error);
  return unless_excused(product,
                        std::abs(product.value) < infinity ? 0 : may_be_zero * (a.error + b.error));
}

// The approximate divide multiplies by 0 for a finite divisor past 2^126.
inline Estimate operator/(const Estimate& a, const Estimate& b) {
  const Estimate quotient = with_specials(ordinary_quotient(a, b), a, b);
  const double size = std::abs(quotient.value);
  const double lost = size <= infinity ? size : 0;
  return unless_excused(widened(quotient, b.largest() > 0x1p126 ? lost : 0),
                        std::abs(b.value) <= b.error ? b.error : 0);
}

// A statistic whose error many outputs share. Its noise does not average out over them, so three
// deviations of it count as drift.
inline Estimate shared_by_row(const Estimate& x) {
  const double drift = x.drift + 3 * x.noise;
  return {x.value, x.error, drift < x.error ? drift : x.error};
}

// Admits both of two ways to compute one value.
inline Estimate either(const Estimate& a, const Estimate& b) {
  return {a.value, std::max(a.error, b.error), std::max(a.drift, b.drift),
          std::max(a.noise, b.noise)};
}

// Half the gap from `got` to its neighbour on the side of `value`: how far rounding to nearest
// can have moved it.
inline double rounding_reach(double value, double got, const FloatFormat& format) {
  return format.ulp(std::abs(value) < std::abs(got) ? got * (1 - 0x1p-30) : got) / 2;
}

// For a rounding to `format` that the op allows on the way. Overflow there is not allowed.
inline Estimate maybe_rounded(const Estimate& x, const FloatFormat& format) {
  if (x.is_unjudged() || !std::isfinite(x.value)) return x;
  double error = x.error;
  for (const double end : {x.value - x.error, x.value + x.error}) {
    const double rounded = nearest_in(format, end);
    if (std::abs(rounded) <= format.max()) error = std::max(error, std::abs(rounded - x.value));
  }
  // Rounding to nearest favours neither side.
  const double step = std::min(error, format.ulp(x.largest()) / 2);
  return {x.value, error, x.drift, x.noise + step};
}

}  // namespace halfcheck
