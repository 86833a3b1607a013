#pragma once

#include "bounds/product/product_lines.hpp"

// One tile of a large matrix product in f64.
namespace halfcheck {

inline constexpr std::int64_t tile_cols = 15 * widest_strip;

using RowValues = std::array<double, tile_cols>;

enum class Of : std::uint8_t { values, magnitudes };

// A row of a tile's sums, and what their running totals did from one chunk of terms to the next.
struct Paths {
  RowValues value;
  RowValues running;  // The totals after each chunk, added up.
  RowValues step_squares;
  double per_chunk;
};

class ProductTile {
 public:
  ProductTile(const Lines& a, const Lines& b, Of what);

  void read(std::int64_t row, std::int64_t count, Paths& paths) const {
    for (std::int64_t col = 0; col < count; col += width_) {
      const double* place = totals_.data() + col * rows_ + row * width_;
      std::copy_n(place, width_, &paths.value[col]);
      std::copy_n(place + size_, width_, &paths.running[col]);
      std::copy_n(place + 2 * size_, width_, &paths.step_squares[col]);
    }
    paths.per_chunk = 1 / chunks_;
  }

 private:
  void pack(const MatrixView& view, std::int64_t first, double* strip) const;

  std::int64_t rows_;
  std::int64_t width_;
  std::int64_t size_;
  AlignedValues totals_;
  double chunks_ = 0;
};

}  // namespace halfcheck
