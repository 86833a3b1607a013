#pragma once

#include <optional>

#include "tensor/tensor.hpp"

namespace halfcheck {

// Where a tensor's elements lie in a kernel's buffer. A position counts elements from the buffer's
// start, those of gaps included.
struct Layout {
  TensorType type;
  bool is_packed = false;  // Two 4-bit elements to a byte, low half first.
  // Of a padded view, and empty for a dense one. Its axes may join or drop some of the type's. A
  // gap follows each slice of a padded axis, the last too.
  Shape extents;
  Shape strides;

  std::int64_t position_count() const;
  std::int64_t position_of(std::int64_t index) const;
  std::size_t byte_of(std::int64_t position) const;
  // What the buffer holds, as a tensor.
  TensorType stored_type() const;

  // The buffer for a tensor of this type, with the code `gap` in its gaps.
  Tensor stored(const Tensor& tensor, std::uint64_t gap) const;
  Tensor loaded(const Tensor& buffer) const;
  // The first position in a gap that no longer holds that code.
  std::optional<std::int64_t> changed_gap(const Tensor& buffer, std::uint64_t gap) const;
};

}  // namespace halfcheck
