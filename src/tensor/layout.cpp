#include "tensor/layout.hpp"

#include <algorithm>
#include <cstring>

#include "tensor/packing.hpp"

namespace halfcheck {
namespace {

// Calls visit(index, position, count) for each run of elements that has no gap in it, in order.
template <class Visit>
void for_each_run(const Layout& layout, Visit visit) {
  std::int64_t run = 1;
  for (std::size_t end = layout.strides.size(); end > 0 && layout.strides[end - 1] == run; --end)
    run *= layout.extents[end - 1];
  const std::int64_t size = layout.type.element_count();
  for (std::int64_t index = 0; index < size; index += run)
    visit(index, layout.position_of(index), run);
}

// An element for each position.
Tensor unpacked(const Layout& layout, const Tensor& buffer) {
  if (!layout.is_packed) return buffer;
  return unpack(buffer.bytes(), {layout.type.dtype, {layout.position_count()}});
}

}  // namespace

std::int64_t Layout::position_count() const {
  const std::int64_t size = type.element_count();
  return strides.empty() || size == 0 ? size : extents.front() * strides.front();
}

std::int64_t Layout::position_of(std::int64_t index) const {
  if (strides.empty()) return index;
  std::int64_t position = 0;
  for (std::size_t axis = extents.size(); axis-- > 0; index /= extents[axis])
    position += index % extents[axis] * strides[axis];
  return position;
}

std::size_t Layout::byte_of(std::int64_t position) const {
  return is_packed ? position / 2 : position * size_of(type.dtype);
}

TensorType Layout::stored_type() const {
  if (is_packed) return {DType::u8, {(position_count() + 1) / 2}};
  return strides.empty() ? type : TensorType{type.dtype, {position_count()}};
}

Tensor Layout::stored(const Tensor& tensor, std::uint64_t gap) const {
  if (strides.empty()) return is_packed ? pack(tensor) : tensor;
  Tensor spread({type.dtype, {position_count()}});
  for (std::int64_t i = 0; i < spread.size(); ++i) spread.set_bits(i, gap);
  const std::size_t size = size_of(type.dtype);
  for_each_run(*this, [&](std::int64_t index, std::int64_t position, std::int64_t count) {
    std::memcpy(&spread.bytes()[position * size], &tensor.bytes()[index * size], count * size);
  });
  return is_packed ? pack(spread) : spread;
}

Tensor Layout::loaded(const Tensor& buffer) const {
  const Tensor spread = unpacked(*this, buffer);
  if (strides.empty()) return reshaped(spread, type.shape);
  Tensor tensor(type);
  const std::size_t size = size_of(type.dtype);
  for_each_run(*this, [&](std::int64_t index, std::int64_t position, std::int64_t count) {
    std::memcpy(&tensor.bytes()[index * size], &spread.bytes()[position * size], count * size);
  });
  return tensor;
}

std::optional<std::int64_t> Layout::changed_gap(const Tensor& buffer, std::uint64_t gap) const {
  if (strides.empty()) return std::nullopt;
  const Tensor now = unpacked(*this, buffer);
  const Tensor intact = unpacked(*this, stored(loaded(buffer), gap));
  const auto changed = std::ranges::mismatch(now.bytes(), intact.bytes()).in1;
  if (changed == now.bytes().end()) return std::nullopt;
  return (changed - now.bytes().begin()) / static_cast<std::int64_t>(size_of(type.dtype));
}

}  // namespace halfcheck
