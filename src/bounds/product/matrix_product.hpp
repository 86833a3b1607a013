#pragma once

#include "bounds/expectation.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck {

// One side of a batched product, as `lines` vectors of `depth` factors in each batch.
struct Factors {
  const Tensor& tensor;
  std::int64_t lines;
  std::int64_t depth;
  bool is_depth_first;             // Stored as [depth, lines].
  const Tensor* scales = nullptr;  // One for each line, or one for all.

  double scale(std::int64_t line) const {
    return scales == nullptr ? 1 : scales->at(scales->size() == 1 ? 0 : line);
  }
};

// out[batch, i, j] is the dot product of a's line i and b's line j, times their scales.
void expect_product(std::int64_t batches, const Factors& a, const Factors& b, Expectation& expect);

}  // namespace halfcheck
