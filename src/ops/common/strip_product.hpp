#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/float_format.hpp"

// The f64 matrix product behind the references, a few columns at a time.
namespace halfcheck {

// A strip is a row-major matrix whose width is a multiple of `strip_unit`, up to `widest_strip`.
inline constexpr std::int64_t strip_unit = 8;
inline constexpr std::int64_t widest_strip = 24;

inline std::int64_t strip_width(std::int64_t columns) {
  return std::min(widest_strip, (columns + strip_unit - 1) / strip_unit * strip_unit);
}

// Storage that starts on a cache line, so that no vector straddles two.
class Strip {
 public:
  explicit Strip(std::int64_t size) : lines_(size / strip_unit + 1) {}
  double* data() { return lines_.front().values.data(); }
  const double* data() const { return lines_.front().values.data(); }

 private:
  struct alignas(64) Line {
    std::array<double, strip_unit> values;
  };
  std::vector<Line> lines_;
};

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
