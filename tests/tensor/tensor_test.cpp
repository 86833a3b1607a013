#include "tensor/tensor.hpp"

#include <gmock/gmock.h>

#include <random>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

TEST(Tensor, StoresLittleEndianCodes) {
  const Tensor tensor({DType::bf16, {2}}, std::vector{1.0, -515.0});
  EXPECT_EQ(tensor.bytes()[1], std::byte{0x3F});
  EXPECT_EQ(tensor.bits(0), 0x3F80);
  EXPECT_THAT(tensor.values(), testing::ElementsAre(1, -516));
}

TEST(Tensor, ReadsEveryCodeAsItsFormatDecodesIt) {
  for (const DTypeInfo& row : all_dtypes()) {
    if (row.format == nullptr || row.size > 2) continue;
    Tensor codes({row.dtype, {1 << row.format->bits()}});
    for (std::int64_t code = 0; code < codes.size(); ++code) codes.set_bits(code, code);
    const std::vector<double> values = codes.values();
    for (std::int64_t code = 0; code < codes.size(); ++code) {
      const double expected = decode(code, *row.format);
      const bool same =
          std::bit_cast<std::uint64_t>(values[code]) == std::bit_cast<std::uint64_t>(expected);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(values[code]) : same)
          << row.name << " " << code;
    }
  }
}

TEST(Tensor, WritesAsItsFormatEncodes) {
  std::mt19937_64 random(1);
  for (const DTypeInfo& row : all_dtypes()) {
    if (row.format == nullptr) continue;
    std::vector<double> values = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0};
    const std::uint32_t last = row.format->max_code();
    for (std::uint32_t i = 0; i < 4000; ++i) {
      const double below = row.format->magnitude(i < 2 ? i * last : random() % last);
      const double tie = below + row.format->ulp(below) / 2;
      for (const double x : {below, tie, std::nextafter(tie, 0), std::nextafter(tie, INFINITY)})
        values.insert(values.end(), {x, -x});
      values.push_back(std::bit_cast<double>(random()));
    }
    const Tensor tensor({row.dtype, {std::ssize(values)}}, values);
    for (std::int64_t i = 0; i < tensor.size(); ++i)
      ASSERT_EQ(tensor.bits(i), encode(values[i], *row.format)) << row.name << " " << values[i];
  }
}

TEST(Tensor, IntegersKeepTheirSign) {
  EXPECT_EQ(Tensor({DType::i32, {}}, std::vector{-7.0}).integer(0), -7);
  EXPECT_EQ(Tensor({DType::u8, {}}, std::vector{200.0}).integer(0), 200);
}

TEST(Tensor, PoisonIsNoValidResult) {
  for (const DTypeInfo& row : all_dtypes()) {
    const Tensor tensor = Tensor::poisoned({row.dtype, {7}});
    EXPECT_TRUE(tensor.is_poison(6)) << row.name;
    const bool has_nan = is_float(row.dtype) || row.dtype == DType::e8m0;
    EXPECT_TRUE(has_nan ? std::isnan(tensor.at(6)) : std::abs(tensor.at(6)) > 15) << row.name;
  }
}

TEST(Tensor, RefusesAbsurdShapes) {
  EXPECT_THROW(Tensor({DType::f16, {-1}}), InputError);
  EXPECT_THROW(Tensor({DType::f16, {1LL << 40, 1LL << 40, 0}}), InputError);
}

TEST(Tensor, Coordinates) {
  EXPECT_THAT(coordinates(23, {2, 3, 5}), testing::ElementsAre(1, 1, 3));
}

}  // namespace
}  // namespace halfcheck
