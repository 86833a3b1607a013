#pragma once

#include <optional>
#include <span>

#include "tensor/tensor.hpp"

// Kernels, commands and files pack elements of under 8 bits, from each byte's lowest bit up.
namespace halfcheck {

// The same bytes, as another dtype of the same size, or in another shape of the same size.
Tensor relabelled(Tensor tensor, DType dtype);
Tensor reshaped(Tensor tensor, Shape shape);

// The codes of a type of under 8 bits, end to end in a flat u8 tensor. Spare bits are zero.
Tensor pack(const Tensor& tensor);
Tensor unpack(std::span<const std::byte> bytes, const TensorType& type);

// The u8 tensor that holds a 4-bit one in pairs. Nothing unless the last extent is even.
std::optional<TensorType> type_of_pairs(const TensorType& type);

// A u8 tensor read as the codes of a type that few libraries have: e8m0, or one of under 8 bits. It
// may hold a code a byte, or 4-bit pairs. Any other tensor is returned as it is.
Tensor as_codes_of(const Tensor& tensor, const TensorType& wanted);

}  // namespace halfcheck
