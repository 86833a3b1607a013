#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "emulator/instructions/lanes.hpp"

// Lane types for floats. A stored NaN has one fixed pattern, as on the GPU, so results do not
// depend on how the host passes NaNs on. The 16-bit types round as encode() does, without branches.
// They add and multiply in f32, which is wide enough to make the two roundings act as one.
namespace halfcheck::emulator {

constexpr std::uint32_t f32_sign = 0x80000000;
constexpr std::uint32_t f32_exponent = 0x7F800000;

inline std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
inline float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

struct F32 {
  static constexpr Type type = Type::f32;
  static constexpr std::uint32_t sign = f32_sign;
  static constexpr std::uint32_t exponent = f32_exponent;
  using Bits = std::uint32_t;
  static float load(Bits bits) { return float_of(bits); }
  static Bits store(float value) { return std::isnan(value) ? ~sign : bits_of(value); }
};

struct F64 {
  static constexpr Type type = Type::f64;
  using Bits = std::uint64_t;
  static double load(Bits bits) { return std::bit_cast<double>(bits); }
  static Bits store(double value) {
    return std::isnan(value) ? 0xFFF8ULL << 48 : std::bit_cast<Bits>(value);
  }
};

struct F16 {
  static constexpr Type type = Type::f16;
  static constexpr std::uint32_t sign = 0x8000;
  static constexpr std::uint32_t exponent = 0x7C00;
  static constexpr std::uint32_t rebias = (127 - 15) << 23;
  using Bits = std::uint32_t;

  static float load(Bits bits) {
    const Bits normal = ((bits & ~sign & 0xFFFF) << 13) + rebias;
    const Bits subnormal = bits_of(float_of(normal + (1 << 23)) - 0x1p-14F);
    const Bits finite = blend((bits & exponent) == 0, subnormal, normal);
    return float_of(finite | blend<Bits>((bits & exponent) == exponent, f32_exponent, 0) |
                    (bits & sign) << 16);
  }

  static Bits store(float value) {
    const float magnitude = std::fabs(value);
    const Bits bits = bits_of(magnitude);
    const Bits normal = (bits - rebias + 0xFFF + (bits >> 13 & 1)) >> 13;
    // Adding 0.5 leaves f32 with the spacing of f16's subnormals.
    const Bits subnormal = bits_of(magnitude + 0.5F) - bits_of(0.5F);
    const Bits code = blend(magnitude < 0x1p-14F, subnormal, normal < exponent ? normal : exponent);
    return blend(std::isnan(value), sign - 1, code | (bits_of(value) >> 16 & sign));
  }
};

struct BF16 {
  static constexpr Type type = Type::bf16;
  using Bits = std::uint32_t;
  static float load(Bits bits) { return float_of(bits << 16); }
  static Bits store(float value) {
    const Bits bits = bits_of(value);
    return blend<Bits>(std::isnan(value), 0x7FFF, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
};

// .ftz: subnormal inputs and results become zeros of the same sign.
template <class Lane>
struct Flushed : Lane {
  static std::uint32_t flush(std::uint32_t bits) {
    return blend((bits & Lane::exponent) == 0, bits & Lane::sign, bits);
  }
  static float load(std::uint32_t bits) { return Lane::load(flush(bits)); }
  static std::uint32_t store(float value) { return flush(Lane::store(value)); }
};

using F16x2 = Packed<F16, Type::f16x2>;
using BF16x2 = Packed<BF16, Type::bf16x2>;
using F32x2 = Packed<F32, Type::f32x2>;

// Narrows to f32, setting the last bit if anything is lost, so that a further rounding to 16 bits
// is the only one that counts. `tail` is a part of the value too small for T.
template <class T>
float round_to_odd(T value, T tail = 0) {
  const auto nearest = static_cast<float>(value);
  const T lost = (value - nearest) + tail;
  const auto side = static_cast<float>((lost > 0 ? T{1} : T{0}) - (lost < 0 ? T{1} : T{0}));
  const std::uint32_t bits = bits_of(nearest);
  const std::uint32_t rounded_outward = (bits ^ bits_of(side)) >> 31;
  return float_of(blend(side != 0, (bits - rounded_outward) | 1, bits));
}

// To [0, 1], with NaN as 0.
inline constexpr auto saturate = [](auto a) {
  using T = decltype(a);
  const T positive = a > 0 ? a : T{0};
  return positive < 1 ? positive : T{1};
};

// Negative numbers and -0 become 0.
inline constexpr auto relu = [](auto a) { return a <= 0 ? decltype(a){0} : a; };

// Where PTX and IEEE agree: a number wins over NaN, and -0 is less than 0.
inline constexpr auto float_min = [](auto a, auto b) {
  const auto tie = std::signbit(a) ? a : b;
  const auto ordered = (a < b) | std::isnan(b) ? a : b;
  return a == b ? tie : ordered;
};
inline constexpr auto float_max = [](auto a, auto b) { return -float_min(-a, -b); };

// Makes the last step round as asked. It may then only use the host's own arithmetic.
void set_rounding(Step& step, Rounding rounding);
// A temporary with the value's subnormals flushed.
Operand flushed(Decoder& d, Operand value, Type type);
Code flush_code(Type type);

}  // namespace halfcheck::emulator
