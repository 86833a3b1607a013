#include "tensor/conversion.hpp"

namespace halfcheck {

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result = Tensor::poisoned({dtype, tensor.shape()});
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    if (!tensor.is_poison(i)) result.set(i, tensor.at(i));
  }
  return result;
}

}  // namespace halfcheck
