#pragma once

#include <span>

#include "bounds/estimate.hpp"
#include "bounds/row_chunks.hpp"
#include "ops/case.hpp"
#include "support/aligned.hpp"

// What references that pass over each row several times share.
namespace halfcheck {

// Reads an input's rows in chunks that stay in cache. A row that fits the window is decoded only
// once, however many passes are made over it.
class RowReader {
 public:
  static constexpr std::int64_t chunk_size = RowChunks::chunk_size;
  static constexpr std::int64_t window_size = 16 * chunk_size;

  // An optional input that the problem leaves out reads as `absent`.
  RowReader(const Problem& problem, std::string_view name, double absent = 0)
      : tensor_(problem.has(name) ? &problem.input(name) : nullptr),
        cols_(problem.integer("cols")),
        values_(cols_ <= window_size ? cols_ : chunk_size, absent) {}

  std::int64_t cols() const { return cols_; }

  std::span<const double> chunk(std::int64_t row, std::int64_t first_col) {
    const std::int64_t start = cols_ <= window_size ? 0 : first_col;
    const auto held = std::span(values_).first(std::min(std::ssize(values_), cols_ - start));
    const std::int64_t first = row * cols_ + start;
    if (tensor_ != nullptr && first != held_) tensor_->read(first, held);
    held_ = first;
    return held.subspan(first_col - start, std::min(chunk_size, cols_ - first_col));
  }

  // Calls visit(first_col, values) for each chunk of a row.
  template <class Visit>
  void for_each_chunk(std::int64_t row, Visit visit) {
    for (std::int64_t first = 0; first < cols_; first += chunk_size)
      visit(first, chunk(row, first));
  }

  RowChunks chunks(std::int64_t row) {
    return {cols_, [this, row](std::int64_t first) { return chunk(row, first); }};
  }

 private:
  const Tensor* tensor_;
  std::int64_t cols_;
  AlignedValues values_;
  std::int64_t held_ = -1;
};

// For loops that vectorise, where NaN would otherwise spread into the errors.
inline Estimate exact_if_nan(double value, double error, double drift) {
  return {value, std::isnan(value) ? 0 : error, std::isnan(value) ? 0 : drift};
}

}  // namespace halfcheck
