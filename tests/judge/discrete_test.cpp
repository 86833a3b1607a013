#include <gmock/gmock.h>

#include <random>

#include "judge/comparison.hpp"

namespace halfcheck {
namespace {

using enum DType;

Judgement judge(const Tensor& got, const std::vector<Estimate>& expected,
                const Contract& contract = {}) {
  return compare(got, contract, [&](Expectation& expect) {
    expect.rows(got.size(), 1, 0, [&](std::int64_t i, Results& out) { out.push(expected[i]); });
  });
}

Judgement judge(DType dtype, double got, Estimate expected, const Contract& contract = {}) {
  return judge(Tensor({dtype, {1}}, std::vector{got}), {expected}, contract);
}

bool passes(DType dtype, double got, Estimate expected) {
  return judge(dtype, got, expected).verdict == Verdict::pass;
}

// References all over int8's range, and what `store` makes of them.
template <class Store>
Judgement judge_quantiser(Estimate bound, Store store) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> range(-127, 127);
  Tensor got({i8, {64, 128}});
  std::vector<Estimate> expected(got.size(), bound);
  for (std::int64_t i = 0; i < got.size(); ++i) {
    expected[i].value = range(random);
    got.set(i, store(expected[i].value));
  }
  return judge(got, expected);
}

TEST(DiscreteOutputs, AnExactIntegerHasOneAnswer) {
  EXPECT_TRUE(passes(i32, 70001, {70001}));
  EXPECT_FALSE(passes(i64, 0x1p40, {0x1p40 + 1}));
  EXPECT_TRUE(passes(i8, 2, {2.5}));
  const Judgement tie = judge(i8, 3, {2.5});
  EXPECT_EQ(tie.cause, Cause::wrong_rounding);
  EXPECT_EQ(tie.counts.ties_away, 1);
  EXPECT_EQ(judge(i32, 6, {7}, {{.atol = 5}}).cause, Cause::unknown);
}

TEST(DiscreteOutputs, AcceptsJustWhatRoundsFromInsideTheBound) {
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> unit(0, 1);
  for (int trial = 0; trial < 300; ++trial) {
    const Estimate expected{24 * unit(random) - 12, 2 * unit(random)};
    const long lowest = std::clamp(std::lround(expected.value - expected.error), -8L, 7L);
    const long highest = std::clamp(std::lround(expected.value + expected.error), -8L, 7L);
    for (int got = -8; got < 8; ++got) {
      const Judgement judgement = judge(i4, got, expected);
      const bool is_inside = lowest <= got && got <= highest;
      ASSERT_EQ(judgement.verdict != Verdict::fail, is_inside) << expected.value << " " << got;
      ASSERT_EQ(judgement.errors->over_bound <= 1, is_inside) << expected.value << " " << got;
    }
  }
}

TEST(DiscreteOutputs, IntegersSaturate) {
  EXPECT_EQ(judge(i8, 127, {130}).counts.saturated, 1);
  EXPECT_TRUE(passes(i8, -128, {-infinity}));
  EXPECT_TRUE(passes(u8, 0, {-3}));
  EXPECT_EQ(judge(i8, -126, {130}).cause, Cause::overflow);
  EXPECT_EQ(judge(i8, 5, {NAN}).verdict, Verdict::inconclusive);
}

TEST(DiscreteOutputs, ATruncatingQuantiserFails) {
  const auto nearest = [](double x) { return std::rint(x); };
  const auto truncated = [](double x) { return std::trunc(x); };
  // The second bound hides a truncation in each element, though no sound kernel comes near it.
  for (const Estimate bound : {Estimate{0, 1e-4}, Estimate{0, 1, 0.01, 0.05}}) {
    EXPECT_EQ(judge_quantiser(bound, nearest).verdict, Verdict::pass);
    EXPECT_EQ(judge_quantiser(bound, truncated).cause, Cause::truncation);
  }
}

TEST(DiscreteOutputs, PoisonThatIsAnOrdinaryValueTooMustBeCommon) {
  EXPECT_EQ(judge_quantiser({}, [](double x) { return -x; }).cause, Cause::unknown);
  EXPECT_EQ(judge_quantiser({}, [](double x) { return x > 100 ? -91 : x; }).cause,
            Cause::unwritten);
  for (const DType dtype : {i32, i4, u4, e8m0, e2m1}) {
    const Tensor poisoned = Tensor::poisoned({dtype, {1}});
    EXPECT_EQ(judge(poisoned, {{1}}).cause, Cause::unwritten) << name_of(dtype);
  }
  EXPECT_EQ(judge(e2m1, -6, {1}).cause, Cause::unwritten);  // Poison, once it has been packed.
}

TEST(DiscreteOutputs, ZerosThatWouldPassAreInconclusive) {
  EXPECT_EQ(judge(i8, 2, {2, 3}).verdict, Verdict::inconclusive);
  EXPECT_EQ(judge(i8, 0, {0.25, 0.01}).verdict, Verdict::pass);
  EXPECT_EQ(judge(e8m0, 1, {1, 2}).verdict, Verdict::inconclusive);
}

TEST(DiscreteOutputs, AScaleIsAPowerOfTwoOrNan) {
  EXPECT_TRUE(passes(e8m0, 0x1p-100, {0x1p-100}));
  EXPECT_EQ(judge(e8m0, 32, {4}).errors->max_ulp, 3);
  EXPECT_TRUE(passes(e8m0, 0x1p-127, {0}));
  EXPECT_TRUE(passes(e8m0, 2, {3, 0.01}) && passes(e8m0, 4, {3, 0.01}));
  EXPECT_EQ(judge(e8m0, 2, {3.5}).cause, Cause::truncation);
  EXPECT_TRUE(passes(e8m0, NAN, {NAN}));
  EXPECT_EQ(judge(e8m0, 1, {NAN}).cause, Cause::special_value);
  EXPECT_TRUE(passes(e8m0, NAN, {infinity}) && passes(e8m0, 0x1p127, {infinity}));
}

TEST(DiscreteOutputs, TakesFp4BoolAndF64) {
  EXPECT_TRUE(passes(e2m1, -6, {-infinity}));
  EXPECT_EQ(judge(e2m1, 4, {5.5, 0.01}).cause, Cause::truncation);
  EXPECT_TRUE(passes(boolean, 1, {-0.25}));
  EXPECT_FALSE(passes(boolean, 0, {0.25}));
  EXPECT_TRUE(passes(f64, 0.1, {0.1, 1e-8}));
  EXPECT_FALSE(passes(f64, 0.100001, {0.1, 1e-8}));
}

}  // namespace
}  // namespace halfcheck
