#include "formats/dtype.hpp"

#include <gmock/gmock.h>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(DType, TakesTheUsualSpellings) {
  EXPECT_EQ(parse_dtype("FP16"), DType::f16);
  EXPECT_EQ(parse_dtype("Half"), DType::f16);
  EXPECT_EQ(parse_dtype("torch.bfloat16"), DType::bf16);
  EXPECT_EQ(parse_dtype("float8_e4m3fn"), DType::e4m3);
  EXPECT_EQ(parse_dtype("F8_E5M2FNUZ"), DType::e5m2fnuz);
  for (const DTypeInfo& row : all_dtypes()) EXPECT_EQ(&info(parse_dtype(row.name)), &row);
}

TEST(DType, NamesTheNearestOne) {
  EXPECT_THAT([] { parse_dtype("bf61"); }, ThrowsMessage<InputError>(HasSubstr("mean 'bf16'")));
  EXPECT_THROW(parse_dtype(""), InputError);
}

TEST(DType, IntegersRoundToEvenAndSaturate) {
  EXPECT_EQ(round_to(2.5, DType::i8), 2);
  EXPECT_EQ(round_to(-3.5, DType::i8), -4);
  EXPECT_EQ(round_to(127.5, DType::i8), 127);
  EXPECT_EQ(round_to(-INFINITY, DType::i8), -128);
  EXPECT_EQ(round_to(-1, DType::u8), 0);
  EXPECT_EQ(round_to(NAN, DType::i32), 0);
  EXPECT_EQ(round_to(9, DType::i4), 7);
  EXPECT_EQ(round_to(99, DType::u4), 15);
  EXPECT_EQ(encode(-2, DType::i4), 0xE);
  EXPECT_EQ(encode(1e30, DType::i64), INT64_MAX);
  EXPECT_EQ(encode(-1e30, DType::i64), 1ULL << 63);
  EXPECT_EQ(encode(1e30, DType::u64), UINT64_MAX);
  EXPECT_EQ(round_to(-0.25, DType::boolean), 1);
}

TEST(DType, E8m0HoldsPowersOfTwo) {
  for (int code = 0; code < 255; ++code) {
    const double value = std::ldexp(1.0, code - 127);
    EXPECT_EQ(decode(code, DType::e8m0), value);
    EXPECT_EQ(encode(0.75 * value, DType::e8m0), code);
    EXPECT_EQ(encode(-1.499 * value, DType::e8m0), code);
  }
  EXPECT_EQ(encode(0, DType::e8m0), 0);
  for (const double x : {0x1.8p127, 1e300, double{INFINITY}, double{NAN}})
    EXPECT_TRUE(std::isnan(round_to(x, DType::e8m0))) << x;
}

TEST(FloatFormat, NanCodes) {
  EXPECT_TRUE(std::isnan(decode(0x7F, formats::e4m3)));
  EXPECT_TRUE(std::isnan(decode(0x80, formats::e4m3fnuz)));
  EXPECT_TRUE(std::isnan(decode(0x7F800001, formats::f32)));
  EXPECT_EQ(encode(NAN, formats::e5m2fnuz), 0x80);
  EXPECT_EQ(encode(-0.0, formats::e5m2fnuz), 0);
  EXPECT_EQ(encode(-1e-30, formats::e4m3fnuz), 0);
}

}  // namespace
}  // namespace halfcheck
