#include "judge/comparison.hpp"

#include <gmock/gmock.h>

#include <random>

namespace halfcheck {
namespace {

using enum DType;

Judgement judge(const Tensor& got, const std::vector<Estimate>& expected,
                const Contract& contract = {}, bool exact_bits = false) {
  return compare(got, contract, [&](Expectation& expect) {
    if (exact_bits) expect.require_exact_bits();
    expect.rows(got.size(), 1, 0, [&](std::int64_t i, Results& out) { out.push(expected[i]); });
  });
}

Judgement judge(DType dtype, double got, Estimate expected, const Contract& contract = {},
                bool exact_bits = false) {
  return judge(Tensor({dtype, {1}}, std::vector{got}), {expected}, contract, exact_bits);
}

bool passes(DType dtype, double got, Estimate expected, const Contract& contract = {},
            bool exact_bits = false) {
  return judge(dtype, got, expected, contract, exact_bits).verdict == Verdict::pass;
}

TEST(Comparison, MeasuresFromTheUnroundedReference) {
  const Judgement right = judge(bf16, 516, {515});
  EXPECT_EQ(right.verdict, Verdict::pass);
  EXPECT_EQ(right.errors->max_ulp, 0.25);
  EXPECT_EQ(right.errors->max_relative, 1.0 / 515);

  const Judgement truncated = judge(bf16, 512, {515});
  EXPECT_EQ(truncated.cause, Cause::truncation);
  EXPECT_EQ(truncated.errors->max_ulp, 0.75);
  EXPECT_EQ(truncated.worst->expected_bits, 0x4401);
  EXPECT_EQ(truncated.worst->got_bits, 0x4400);
}

TEST(Comparison, ATieMayGoEitherWayInASumButNotInACast) {
  EXPECT_EQ(judge(e5m2, 8, {9}).counts.ties_away, 0);
  EXPECT_EQ(judge(e5m2, 10, {9}).counts.ties_away, 1);
  EXPECT_TRUE(passes(e5m2, 10, {9}));
  EXPECT_TRUE(passes(e5m2, 8, {9}, {}, true));
  EXPECT_EQ(judge(e5m2, 10, {9}, {}, true).cause, Cause::wrong_rounding);
}

TEST(Comparison, TheSignOfZeroMattersOnlyForExactBits) {
  EXPECT_TRUE(passes(f16, 0.0, {-0.0}));
  EXPECT_FALSE(passes(f16, 0.0, {-0.0}, {}, true));
  EXPECT_FALSE(passes(f16, 0.0, {-1e-30}, {}, true));
}

TEST(Comparison, NanNeverSlipsThrough) {
  for (const Contract& contract :
       {Contract{}, Contract{{.atol = 1e30}}, Contract{{.max_ulp = 1e30}}}) {
    EXPECT_FALSE(passes(f16, NAN, {1, 100}, contract));
    EXPECT_FALSE(passes(f16, 1, {NAN}, contract));
    EXPECT_FALSE(passes(f16, 1, {INFINITY}, contract));
    EXPECT_TRUE(passes(f16, NAN, {NAN}, contract));
  }
  EXPECT_EQ(judge(f16, NAN, {1}).errors->max_ulp, INFINITY);
}

TEST(Comparison, ExpectsInfinityWhereTheAnswerDoesNotFit) {
  EXPECT_TRUE(passes(f16, INFINITY, {80000}));
  EXPECT_FALSE(passes(f16, 65504, {80000}));
  EXPECT_FALSE(passes(f16, -INFINITY, {80000}));
  EXPECT_EQ(judge(f16, INFINITY, {65519}).cause, Cause::overflow);
  EXPECT_TRUE(passes(f16, INFINITY, {65519, 2}));
}

TEST(Comparison, Fp8MaySaturateOutsideACast) {
  EXPECT_EQ(judge(e4m3, 448, {1000}).counts.saturated, 1);
  EXPECT_TRUE(passes(e4m3, 448, {1000}));
  EXPECT_TRUE(passes(e4m3, NAN, {1000}));
  EXPECT_FALSE(passes(e4m3, NAN, {450}));
  EXPECT_FALSE(passes(e4m3, -448, {1000}));
  EXPECT_FALSE(passes(e4m3, 448, {1000}, {}, true));
}

TEST(Comparison, ACheckThatCannotFailIsInconclusive) {
  EXPECT_EQ(judge(f16, 0.001, {0.001, 1}).verdict, Verdict::inconclusive);
  EXPECT_EQ(judge(f16, 0.001, {0.001}, {{.atol = 0.01}}).verdict, Verdict::inconclusive);
  EXPECT_EQ(judge(f16, 5, unjudged(0)).verdict, Verdict::inconclusive);
  EXPECT_TRUE(passes(f16, 0, {1e-30}));
}

TEST(Comparison, AToleranceReplacesTheBound) {
  EXPECT_TRUE(passes(bf16, 512, {515}, {{.max_ulp = 1}}));
  EXPECT_FALSE(passes(bf16, 508, {515, 100}, {{.max_ulp = 1}}));
  EXPECT_TRUE(passes(bf16, 508, {515}, {{.rtol = 0.01, .atol = 2}}));
  EXPECT_FALSE(passes(bf16, 508, {515}, {{.rtol = 0.01, .atol = 1}}));
}

TEST(Comparison, NamesUnwrittenAndFlushedOutputs) {
  EXPECT_EQ(judge(Tensor::poisoned({f16, {1}}), {{1}}).cause, Cause::unwritten);
  EXPECT_EQ(judge(Tensor::poisoned({boolean, {1}}), {{1}}).cause, Cause::unwritten);
  EXPECT_EQ(judge(f16, 0, {0x1p-20}).cause, Cause::flush_to_zero);
}

// The host's own f64 to f32 conversion says which results the interval holds.
TEST(Comparison, AcceptsJustWhatRoundsFromInsideTheBound) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> unit(-1, 1);
  for (int trial = 0; trial < 4000; ++trial) {
    const double near_one = trial % 2 == 0 ? unit(random) : 1 + unit(random) * 0x1p-22;
    const double value = std::ldexp(near_one, static_cast<int>(random() % 270) - 145);
    const double error = std::abs(value * unit(random)) * 0x1p-22;
    const auto lowest = static_cast<float>(value - error);
    const auto highest = static_cast<float>(value + error);
    ASSERT_NE(judge(f32, lowest, {value, error}).verdict, Verdict::fail);
    ASSERT_NE(judge(f32, highest, {value, error}).verdict, Verdict::fail);
    ASSERT_EQ(judge(f32, std::nextafter(lowest, -INFINITY), {value, error}).verdict, Verdict::fail);
    ASSERT_EQ(judge(f32, std::nextafter(highest, INFINITY), {value, error}).verdict, Verdict::fail);
  }
}

TEST(Comparison, FindsOneWrongElementAnywhere) {
  const std::vector<Estimate> expected(200000, {0});
  for (const std::int64_t index : {0, 511, 512, 33333, 199999}) {
    Tensor got({f16, {400, 500}});
    got.set(index, 1);
    const Judgement judgement = judge(got, expected);
    EXPECT_EQ(judgement.counts.wrong, 1);
    EXPECT_THAT(judgement.worst->index, testing::ElementsAre(index / 500, index % 500));
  }
}

}  // namespace
}  // namespace halfcheck
