#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

#include "formats/float_format.hpp"
#include "support/aligned.hpp"

// The f64 matrix product behind the references, a few columns at a time.
namespace halfcheck {

// A strip is a row-major matrix whose width is a multiple of `strip_unit`, up to `widest_strip`.
inline constexpr std::int64_t strip_unit = 8;
inline constexpr std::int64_t widest_strip = 24;

inline std::int64_t strip_width(std::int64_t columns) {
  return std::min(widest_strip, (columns + strip_unit - 1) / strip_unit * strip_unit);
}

struct MatrixView {
  const double* data;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t row_step;
  std::int64_t depth_step;
};

enum class Into : std::uint8_t { replace, add };

// out[a.rows, width] from a times strip[a.depth, width].
void multiply(const MatrixView& a, const double* strip, std::int64_t width, double* out, Into into);

// Two f32 values in the place of one f64.
inline double pair_of(double first, double second) {
  const auto bits = [](double x) -> std::uint64_t {
    return std::bit_cast<std::uint32_t>(static_cast<float>(x));
  };
  return std::bit_cast<double>(bits(first) | bits(second) << 32);
}

inline double part_of(double pair, int which) {
  return std::bit_cast<float>(
      static_cast<std::uint32_t>(std::bit_cast<std::uint64_t>(pair) >> 32 * which));
}

// Adds two f32 products to `out` at the cost of one in f64. Every element is a pair.
void multiply_pairs(const MatrixView& a, const double* strip, std::int64_t width, double* out);

// Each factor's magnitude as tensor cores align it, and zero for zero. `out` may be the factors.
void aligned_magnitudes(std::span<const double> factors, const FloatFormat& format, double* out);

}  // namespace halfcheck
