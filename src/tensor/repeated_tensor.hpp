#pragma once

#include <cstdint>
#include <span>

#include "tensor/tensor.hpp"

namespace halfcheck {

// A tensor of any size that is never stored: a small tile, repeated along one axis.
class RepeatedTensor {
 public:
  // Consecutive elements that are consecutive in the tile too.
  struct Piece {
    std::int64_t in_tile;  // Where the first of them is.
    std::int64_t count;
    std::int64_t coordinate;  // Of the first, along the axis.
  };

  RepeatedTensor() = default;
  // The shapes differ in one axis at most. Each slice of the tile stands for `stretch` in a row.
  RepeatedTensor(Tensor tile, Shape shape, std::int64_t stretch = 1);
  // One element everywhere.
  static RepeatedTensor constant(const TensorType& type, std::uint64_t bits);

  TensorType type() const { return {tile_.dtype(), shape_}; }
  const Tensor& tile() const { return tile_; }
  RepeatedTensor with_tile(Tensor tile) const;
  // Of the axis. Where the shapes are the same, that is all elements in a row.
  std::int64_t extent() const { return extent_; }
  std::int64_t slice_size() const { return inner_; }

  // The longest that starts at this element and stays within one repeat.
  Piece piece_at(std::int64_t index) const;
  // Fills `bytes` with whole elements, from element `first` on.
  void read(std::int64_t first, std::span<std::byte> bytes) const;

 private:
  Tensor tile_;
  Shape shape_;
  std::int64_t extent_ = 0;
  std::int64_t period_ = 0;
  std::int64_t inner_ = 1;
  std::int64_t stretch_ = 1;
};

}  // namespace halfcheck
