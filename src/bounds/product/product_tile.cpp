#include "bounds/product/product_tile.hpp"

#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t depth_chunk = 256;

HALFCHECK_VECTORISED
void advance(const double* steps, std::int64_t count, double* totals, std::int64_t size) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    totals[i] += steps[i];
    totals[size + i] += totals[i];
    totals[2 * size + i] += steps[i] * steps[i];
  }
}

}  // namespace

ProductTile::ProductTile(const Lines& a, const Lines& b, Of what)
    : rows_(a.count),
      width_(strip_width(b.count)),
      size_(pieces(b.count, width_) * rows_ * width_),
      totals_(3 * size_) {
  const std::int64_t depth = a.of.depth;
  const std::int64_t chunk = std::clamp<std::int64_t>(depth / 4, 32, depth_chunk);
  chunks_ = static_cast<double>(pieces(depth, chunk));
  std::vector<double> a_buffer;
  std::vector<double> b_buffer;
  AlignedValues strip(chunk * width_);
  AlignedValues steps(rows_ * width_);
  for (std::int64_t at = 0; at < depth; at += chunk) {
    const MatrixView left = a.read(at, std::min(chunk, depth - at), a_buffer);
    const MatrixView right = b.read(at, left.depth, b_buffer);
    if (what == Of::magnitudes) {
      for (std::vector<double>* buffer : {&a_buffer, &b_buffer}) {
        aligned_magnitudes(*buffer, format_of(a.of.tensor.dtype()), buffer->data());
      }
    }
    for (std::int64_t col = 0; col < b.count; col += width_) {
      pack(right, col, strip.data());
      multiply(left, strip.data(), width_, steps.data(), Into::replace);
      advance(steps.data(), rows_ * width_, totals_.data() + col * rows_, size_);
    }
  }
}

void ProductTile::pack(const MatrixView& view, std::int64_t first, double* strip) const {
  const std::int64_t count = std::min(width_, view.rows - first);
  for (std::int64_t i = 0; i < view.depth; ++i) {
    const double* from = view.data + first * view.row_step + i * view.depth_step;
    if (view.row_step == 1) {
      std::copy_n(from, count, strip + i * width_);
    } else {
      for (std::int64_t j = 0; j < count; ++j) strip[i * width_ + j] = from[j * view.row_step];
    }
  }
}

}  // namespace halfcheck
