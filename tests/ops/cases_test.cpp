#include <gmock/gmock.h>

#include "ops/assess.hpp"
#include "ops/case_list.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

class EveryOp : public testing::TestWithParam<std::string> {};

TEST_P(EveryOp, IdsReplayTheirCases) {
  const Op& op = find_op(GetParam());
  for (const DType dtype : op.dtypes) {
    EXPECT_FALSE(standard_cases(op, dtype, Size::smoke, 1).empty());
    for (const Case& recipe : standard_cases(op, dtype, Size::full, 1)) {
      const Case parsed = Case::parse(recipe.id());
      ASSERT_EQ(parsed.id(), recipe.id());
      ASSERT_EQ(parsed.values, recipe.values);
    }
  }
}

// Users pair any pattern with any shape.
TEST_P(EveryOp, PatternsGiveValidInputsAtAnyShape) {
  const Op& op = find_op(GetParam());
  int tried = 0;
  for (const Pattern& pattern : op.patterns) {
    for (std::size_t mix = 0; mix < 48; ++mix) {
      Case recipe(op, op.dtypes.at(mix % op.dtypes.size()), pattern.name);
      std::size_t hash = std::hash<std::string>()(pattern.name + std::to_string(mix));
      for (const Dimension& dimension : op.dimensions) {
        recipe.set(dimension.name,
                   std::to_array<std::int64_t>({0, 1, 2, 3, 4, 6, 16}).at((hash /= 7) % 7));
      }
      try {
        recipe.validate();
      } catch (const InputError&) {
        continue;
      }
      SCOPED_TRACE(recipe.id());
      const Problem problem = generate(recipe, mix);
      if (op.check_inputs) op.check_inputs(problem);
      if (!op.judge) {
        for (const Estimate& estimate : estimates(problem)) ASSERT_GE(estimate.error, 0);
      }
      ++tried;
    }
  }
  EXPECT_GT(tried, 0);
}

INSTANTIATE_TEST_SUITE_P(Ops, EveryOp, testing::ValuesIn(names_of(all_ops())),
                         [](const auto& test) { return test.param; });

TEST(Cases, InputsDependOnSeedAndIdAlone) {
  const auto x = [](const char* id, std::uint64_t seed) {
    return generate(Case::parse(id), seed).input("x").values();
  };
  EXPECT_EQ(x("dot/f16/normal/n=50000", 1), x("DOT/half/normal/n=50000,incx=1", 1));
  EXPECT_NE(x("dot/f16/normal/n=50000", 1), x("dot/f16/normal/n=50000", 2));
}

TEST(Cases, BadIdsNameTheMistake) {
  const auto message = [](const char* id, const char* part) {
    EXPECT_THAT([&] { Case::parse(id); },
                testing::ThrowsMessage<InputError>(testing::HasSubstr(part)))
        << id;
  };
  message("dot/f16", "op/dtype/pattern");
  message("dot/f16/onez/n=1", "'ones'");
  message("dot/f16/ones/n=-1", "negative");
  message("dot/f16/ones/incx=0", "at least 1");
  message("embedding_bag/f16/ones/mode=max,with=per_sample_weights", "mode=sum");
  message("embedding_bag/f16/ones/vocab=4,padding_idx=4", "outside");
  message("embedding/f16/far_rows/vocab=99999999999,dim=99999999999", "limit");
}

TEST(Cases, KernelsGetPaddingWrapped) {
  EXPECT_EQ(
      Case::parse("embedding_bag/f16/ones/vocab=9,padding_idx=-2").kernel_value("padding_idx"),
      Value(7));
  EXPECT_EQ(Case::parse("embedding_bag/f16/ones/vocab=9").kernel_value("padding_idx"), Value(-1));
}

}  // namespace
}  // namespace halfcheck
