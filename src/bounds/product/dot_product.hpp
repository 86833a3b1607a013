#pragma once

#include "bounds/addends.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck {

// Evenly spaced elements of a tensor.
struct Strided {
  const Tensor& tensor;
  std::int64_t first = 0;
  std::int64_t stride = 1;

  void read(std::int64_t position, std::span<double> values) const;
};

Sum dot_product(const Strided& x, const Strided& y, std::int64_t length);
Addends dot_addends(const Strided& x, const Strided& y, std::int64_t length);

}  // namespace halfcheck
