#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace halfcheck {

// 2^exponent, for an exponent in f64's normal range.
constexpr double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

// Which codes are not finite numbers.
enum class Specials : std::uint8_t {
  ieee,                  // The top exponent holds infinities and NaNs.
  nan_at_top,            // Only the all-ones magnitude is NaN.
  nan_at_negative_zero,  // The code of -0 is the only NaN.
  none,
};

// A binary floating-point format no wider than f32: sign, exponent, fraction.
struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
  int bias;
  Specials specials;

  constexpr int bits() const { return 1 + exponent_bits + fraction_bits; }
  constexpr int min_exponent() const { return 1 - bias; }
  constexpr std::uint32_t sign_bit() const { return 1U << (bits() - 1); }
  constexpr bool has_infinity() const { return specials == Specials::ieee; }
  constexpr bool has_nan() const { return specials != Specials::none; }

  constexpr std::uint32_t max_code() const {
    const std::uint32_t all_ones = sign_bit() - 1;
    if (specials == Specials::ieee) return all_ones - (1U << fraction_bits);
    return specials == Specials::nan_at_top ? all_ones - 1 : all_ones;
  }

  // The value of a code without its sign, read as if every exponent were finite.
  constexpr double magnitude(std::uint32_t code) const {
    const int field = static_cast<int>(code >> fraction_bits);
    const std::uint32_t fraction = code & ((1U << fraction_bits) - 1);
    const std::uint32_t significand = field == 0 ? fraction : fraction | (1U << fraction_bits);
    return significand * power_of_two(std::max(field, 1) - bias - fraction_bits);
  }

  constexpr double max() const { return magnitude(max_code()); }
  constexpr double min_normal() const { return power_of_two(min_exponent()); }
  constexpr double min_subnormal() const { return magnitude(1); }
  constexpr double epsilon() const { return power_of_two(-fraction_bits); }
  // Every integer from 0 to this one is in the format.
  constexpr double max_exact_integer() const {
    return std::min(power_of_two(fraction_bits + 1),
                    static_cast<double>(static_cast<std::int64_t>(std::min(max(), 0x1p62))));
  }

  // The spacing of values in the binade of the finite `x`, as if the format had no largest value.
  constexpr double ulp(double x) const {
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) & 0x7FFULL << 52);
    return std::max(binade, min_normal()) * epsilon();
  }

  // 1 / ulp(x), without a division.
  constexpr double per_ulp(double x) const {
    return std::bit_cast<double>((0x7FEULL << 52) - std::bit_cast<std::uint64_t>(ulp(x)));
  }

  friend constexpr bool operator==(const FloatFormat&, const FloatFormat&) = default;
};

namespace formats {
inline constexpr FloatFormat f32{8, 23, 127, Specials::ieee};
inline constexpr FloatFormat tf32{8, 10, 127, Specials::ieee};
inline constexpr FloatFormat f16{5, 10, 15, Specials::ieee};
inline constexpr FloatFormat bf16{8, 7, 127, Specials::ieee};
inline constexpr FloatFormat e4m3{4, 3, 7, Specials::nan_at_top};
inline constexpr FloatFormat e5m2{5, 2, 15, Specials::ieee};
inline constexpr FloatFormat e4m3fnuz{4, 3, 8, Specials::nan_at_negative_zero};
inline constexpr FloatFormat e5m2fnuz{5, 2, 16, Specials::nan_at_negative_zero};
inline constexpr FloatFormat e2m3{2, 3, 1, Specials::none};
inline constexpr FloatFormat e3m2{3, 2, 3, Specials::none};
inline constexpr FloatFormat e2m1{2, 1, 1, Specials::none};
}  // namespace formats

enum class Rounding : std::uint8_t { nearest_even, nearest_away, toward_zero, down, up };

enum class Overflow : std::uint8_t {
  standard,  // Infinity; without one, NaN; without either, the largest value.
  saturate,  // The largest value, for infinite inputs too.
};

struct RoundingRule {
  Rounding rounding = Rounding::nearest_even;
  Overflow overflow = Overflow::standard;
};

constexpr double decode(std::uint32_t code, const FloatFormat& format) {
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  if (format.specials == Specials::nan_at_negative_zero && code == format.sign_bit()) return nan;
  const std::uint32_t unsigned_code = code & (format.sign_bit() - 1);
  double magnitude = format.magnitude(unsigned_code);
  if (unsigned_code > format.max_code()) {
    const bool is_infinite = format.has_infinity() && unsigned_code == format.max_code() + 1;
    magnitude = is_infinite ? std::numeric_limits<double>::infinity() : nan;
  }
  return (code & format.sign_bit()) != 0 ? -magnitude : magnitude;
}

// Rounds once. NaN gives the code with all magnitude bits set, as NVIDIA's conversions do; in a
// format without NaN that is the largest value.
constexpr std::uint32_t encode(double x, const FloatFormat& format, RoundingRule rule = {}) {
  const bool unsigned_zero = format.specials == Specials::nan_at_negative_zero;
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const std::uint64_t unsigned_bits = bits & ~(1ULL << 63);
  constexpr std::uint64_t infinity_bits = 0x7FFULL << 52;
  if (unsigned_bits > infinity_bits) return format.sign_bit() - (unsigned_zero ? 0 : 1);

  const bool negative = bits != unsigned_bits;
  const int field = static_cast<int>(unsigned_bits >> 52);
  const std::uint64_t significand = (bits & ((1ULL << 52) - 1)) | (field != 0 ? 1ULL << 52 : 0);
  const int exponent = std::max(field - 1023, format.min_exponent());
  const int dropped = std::min(exponent - format.fraction_bits - (field - 1075), 63);

  const std::uint64_t half = 1ULL << (dropped - 1);
  const bool outward = rule.rounding == (negative ? Rounding::down : Rounding::up);
  std::uint64_t carry = outward ? 2 * half - 1 : 0;
  if (rule.rounding == Rounding::nearest_even) carry = half - 1 + ((significand >> dropped) & 1);
  if (rule.rounding == Rounding::nearest_away) carry = half;

  // The significand's leading bit, and any carry out of it, adds to the exponent field.
  std::uint64_t code =
      (static_cast<std::uint64_t>(exponent - format.min_exponent()) << format.fraction_bits) +
      ((significand + carry) >> dropped);
  if (code > format.max_code()) {
    const bool stays_finite = rule.overflow == Overflow::saturate || !format.has_nan() ||
                              (carry == 0 && unsigned_bits != infinity_bits);
    code = format.max_code() + (stays_finite ? 0 : 1);
  }
  const bool is_signed = negative && !(unsigned_zero && code == 0);
  return static_cast<std::uint32_t>(code) | (is_signed ? format.sign_bit() : 0);
}

constexpr double round_to(double x, const FloatFormat& format, RoundingRule rule = {}) {
  // Between the subnormal range and the top two binades, only the fraction changes.
  const auto bits = std::bit_cast<std::uint64_t>(x);
  const int field = static_cast<int>(bits >> 52 & 0x7FF) - 1023 + format.bias;
  if (rule.rounding == Rounding::nearest_even && field > 0 &&
      field < (1 << format.exponent_bits) - 2) {
    const int dropped = 52 - format.fraction_bits;
    const std::uint64_t carry = (1ULL << (dropped - 1)) - 1 + (bits >> dropped & 1);
    return std::bit_cast<double>((bits + carry) >> dropped << dropped);
  }
  return x == 0 && format.specials != Specials::nan_at_negative_zero
             ? x
             : decode(encode(x, format, rule), format);
}

}  // namespace halfcheck
