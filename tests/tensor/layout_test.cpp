#include "tensor/layout.hpp"

#include <gmock/gmock.h>

#include <random>

namespace halfcheck {
namespace {

TEST(Layout, PacksTheLowHalfFirst) {
  const Tensor codes({DType::e2m1, {3}}, std::vector{0.5, -6.0, 1.0});
  EXPECT_THAT((Layout{codes.type(), true}.stored(codes, 0).values()),
              testing::ElementsAre(0xF1, 0x02));
}

TEST(Layout, KeepsEveryElementAndSeesEveryGap) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return static_cast<std::int64_t>(1 + random() % most); };
  for (int trial = 0; trial < 200; ++trial) {
    const bool is_packed = trial % 2 == 0;
    const Shape extents = {up_to(3), up_to(3), up_to(4)};
    Shape strides = {0, 0, up_to(2)};
    for (const int axis : {1, 0})
      strides[axis] = extents[axis + 1] * strides[axis + 1] + up_to(3) - 1;
    const Layout layout{{is_packed ? DType::u4 : DType::u16, extents}, is_packed, extents, strides};
    Tensor tensor(layout.type);
    std::map<std::int64_t, std::uint64_t> by_position;
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      const Shape at = coordinates(i, extents);
      tensor.set_bits(i, up_to(14));
      by_position[at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2]] = tensor.bits(i);
    }
    Tensor buffer = layout.stored(tensor, 15);
    ASSERT_EQ(layout.loaded(buffer).values(), tensor.values());
    ASSERT_EQ(layout.changed_gap(buffer, 15), std::nullopt);

    const std::int64_t position = up_to(static_cast<int>(layout.position_count())) - 1;
    const std::int64_t index = is_packed ? position / 2 : position;
    const int shift = is_packed ? 4 * static_cast<int>(position % 2) : 0;
    const bool is_gap = !by_position.contains(position);
    ASSERT_EQ(buffer.bits(index) >> shift & 15, is_gap ? 15 : by_position[position]);
    buffer.set_bits(index, buffer.bits(index) ^ 1U << shift);
    ASSERT_EQ(layout.changed_gap(buffer, 15), is_gap ? std::optional(position) : std::nullopt);
  }
}

}  // namespace
}  // namespace halfcheck
