#include "tensor/packing.hpp"

#include <algorithm>

namespace halfcheck {
namespace {

// Copies `count` codes between two bit streams that start at each byte's lowest bit.
void repack(const std::byte* from, int from_bits, std::byte* to, int to_bits, std::int64_t count) {
  const unsigned mask = (1U << std::min(from_bits, to_bits)) - 1;
  unsigned incoming = 0;
  unsigned outgoing = 0;
  int available = 0;
  int pending = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (available < from_bits) {
      incoming |= std::to_integer<unsigned>(*from++) << available;
      available += 8;
    }
    outgoing |= (incoming & mask) << pending;
    incoming >>= from_bits;
    available -= from_bits;
    pending += to_bits;
    if (pending >= 8) {
      *to++ = static_cast<std::byte>(outgoing);
      outgoing >>= 8;
      pending -= 8;
    }
  }
  if (pending > 0) *to = static_cast<std::byte>(outgoing);
}

Tensor sharing_bytes(Tensor tensor, TensorType type) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {std::move(type), std::shared_ptr<std::byte>(owner, owner->bytes().data())};
}

}  // namespace

Tensor relabelled(Tensor tensor, DType dtype) {
  TensorType type{dtype, tensor.shape()};
  return sharing_bytes(std::move(tensor), std::move(type));
}

Tensor reshaped(Tensor tensor, Shape shape) {
  TensorType type{tensor.dtype(), std::move(shape)};
  return sharing_bytes(std::move(tensor), std::move(type));
}

Tensor pack(const Tensor& tensor) {
  const int width = width_of(tensor.dtype());
  Tensor packed({DType::u8, {(tensor.size() * width + 7) / 8}});
  repack(tensor.bytes().data(), 8, packed.bytes().data(), width, tensor.size());
  return packed;
}

Tensor unpack(std::span<const std::byte> bytes, const TensorType& type) {
  Tensor unpacked(type);
  repack(bytes.data(), width_of(type.dtype), unpacked.bytes().data(), 8, unpacked.size());
  return unpacked;
}

std::optional<TensorType> type_of_pairs(const TensorType& type) {
  if (width_of(type.dtype) != 4 || type.shape.empty() || type.shape.back() % 2 != 0)
    return std::nullopt;
  TensorType pairs{DType::u8, type.shape};
  pairs.shape.back() /= 2;
  return pairs;
}

Tensor as_codes_of(const Tensor& tensor, const TensorType& wanted) {
  if (tensor.type() == type_of_pairs(wanted)) return unpack(tensor.bytes(), wanted);
  const bool takes_codes = width_of(wanted.dtype) < 8 || wanted.dtype == DType::e8m0;
  return tensor.dtype() == DType::u8 && takes_codes ? relabelled(tensor, wanted.dtype) : tensor;
}

}  // namespace halfcheck
