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
