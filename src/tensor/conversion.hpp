#pragma once

#include "tensor/tensor.hpp"

namespace halfcheck {

// Rounds to nearest, and keeps poison.
Tensor converted(const Tensor& tensor, DType dtype);

}  // namespace halfcheck
