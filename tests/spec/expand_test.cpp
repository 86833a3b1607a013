#include "spec/expand.hpp"

#include <gmock/gmock.h>

#include "spec/selection.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

TEST(Expand, AShapeReachesEveryPattern) {
  const Op& op = find_op("dot");
  std::set<std::string> patterns;
  for (const WantedCase& wanted :
       expand({.op = &op, .shapes = {{{"n", 77}}}, .attributes = {{"incx", 2}}}, DType::f16)) {
    EXPECT_EQ(wanted.recipe.integer("n"), 77);
    EXPECT_EQ(wanted.recipe.integer("incx"), 2);
    patterns.insert(wanted.recipe.pattern);
  }
  // The rest serve the accumulator's measurement, the full size and the loose contracts.
  for (const char* other :
       {"probe", "periodic", "bf16_cancelling", "bf16_counting", "f16_cancelling", "f16_counting",
        "f16_faint", "fp8_mma_cancelling", "fp8_mma_counting", "fp8_mma_faint", "bf16_operands",
        "tf32_operands", "few_terms", "end_terms"})
    EXPECT_TRUE(patterns.insert(other).second) << other;
  EXPECT_THAT(names_of(op.patterns), testing::UnorderedElementsAreArray(patterns));
}

TEST(Expand, OneWideDimensionDoesNotMultiplyTheLongCases) {
  for (const WantedCase& wanted :
       expand({.op = &find_op("embedding_bag"), .shapes = {{{"dim", 8192}}}}, DType::f16)) {
    EXPECT_LT(wanted.recipe.byte_count(), 20e6) << wanted.recipe.id();
  }
}

TEST(Expand, DropsOnlyCasesThatAnAttributeRulesOut) {
  const Op& op = find_op("embedding_bag");
  const auto cases = expand({.op = &op, .attributes = {{"mode", "max"}}}, DType::f16);
  EXPECT_GT(cases.size(), 50);
  for (const WantedCase& wanted : cases) EXPECT_FALSE(wanted.recipe.has("per_sample_weights"));
  EXPECT_THROW(expand({.op = &op, .shapes = {{{"vocab", 3}}}, .attributes = {{"padding_idx", 5}}},
                      DType::f16),
               InputError);
}

TEST(Selection, FlagsFilterAndOverrideASpec) {
  const std::vector<Check> spec = {
      {.op = &find_op("dot"), .dtypes = {DType::f16, DType::bf16}, .seed = 5},
      {.op = &find_op("dot"), .dtypes = {DType::f32}},
      {.op = &find_op("cast")}};
  const auto checks =
      select_checks(spec, {.ops = {&find_op("dot")}, .dtypes = {DType::bf16}, .seed = 9}, {});
  ASSERT_EQ(checks.size(), 1);
  EXPECT_THAT(checks[0].dtypes, testing::ElementsAre(DType::bf16));
  EXPECT_EQ(checks[0].seed, 9);
}

}  // namespace
}  // namespace halfcheck
