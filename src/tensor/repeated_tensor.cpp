#include "tensor/repeated_tensor.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace halfcheck {

RepeatedTensor::RepeatedTensor(Tensor tile, Shape shape, std::int64_t stretch)
    : tile_(std::move(tile)),
      shape_(std::move(shape)),
      extent_(tile_.size()),
      period_(extent_),
      stretch_(stretch) {
  if (shape_ == tile_.shape()) return;
  const auto [axis, in_tile] = std::ranges::mismatch(shape_, tile_.shape());
  if (shape_.size() != tile_.shape().size() || !std::equal(axis + 1, shape_.end(), in_tile + 1))
    throw std::invalid_argument("a tile repeats along one axis");
  extent_ = *axis;
  period_ = *in_tile;
  inner_ = TensorType{tile_.dtype(), {axis + 1, shape_.end()}}.element_count();
}

RepeatedTensor RepeatedTensor::constant(const TensorType& type, std::uint64_t bits) {
  constexpr std::int64_t run = 256;  // So that reading copies more than an element at a time.
  Tensor tile({type.dtype, {run}});
  for (std::int64_t i = 0; i < run; ++i) tile.set_bits(i, bits);
  RepeatedTensor flat(std::move(tile), {type.element_count()});
  flat.shape_ = type.shape;
  return flat;
}

RepeatedTensor RepeatedTensor::with_tile(Tensor tile) const {
  RepeatedTensor other = *this;
  other.tile_ = std::move(tile);
  return other;
}

RepeatedTensor::Piece RepeatedTensor::piece_at(std::int64_t index) const {
  const std::int64_t within = index % inner_;
  const std::int64_t coordinate = index / inner_ % extent_;
  const std::int64_t outer = index / inner_ / extent_;
  const std::int64_t slice = coordinate / stretch_ % period_;
  const std::int64_t slices = stretch_ > 1 ? 1 : std::min(period_ - slice, extent_ - coordinate);
  return {(outer * period_ + slice) * inner_ + within, slices * inner_ - within, coordinate};
}

void RepeatedTensor::read(std::int64_t first, std::span<std::byte> bytes) const {
  const std::size_t size = size_of(tile_.dtype());
  while (!bytes.empty()) {
    const Piece piece = piece_at(first);
    // A stretched slice is copied again and again, without looking it up.
    const std::int64_t copies =
        piece.count == inner_ && stretch_ > 1
            ? std::min(stretch_ - piece.coordinate % stretch_, extent_ - piece.coordinate)
            : 1;
    for (std::int64_t copy = 0; copy < copies && !bytes.empty(); ++copy) {
      const std::size_t length = std::min(piece.count * size, bytes.size());
      std::memcpy(bytes.data(), &tile_.bytes()[piece.in_tile * size], length);
      bytes = bytes.subspan(length);
      first += piece.count;
    }
  }
}

}  // namespace halfcheck
