#include "bounds/sum.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "bounds/functions.hpp"

namespace halfcheck {
namespace {

Estimate total(const std::vector<double>& terms) {
  Sum sum;
  for (const double term : terms) sum.add(term);
  return sum.total(SumRules({}));
}

TEST(Sum, SmallIntegersAreExactAtAnyLength) {
  EXPECT_EQ(total(std::vector(70000, 3.0)).error, 0);
  EXPECT_EQ(total({0x1p22, -0x1p21, 1}).error, 0);
  EXPECT_GT(total({0x1p22, -0x1p22, 1}).error, 0);
}

TEST(Sum, ZerosAreNotCounted) {
  std::vector terms(70000, 0.0);
  terms[5] = 1;
  terms[69999] = 0x1p-30;
  EXPECT_DOUBLE_EQ(total(terms).error, 0x1p-23 * (1 + 0x1p-30));
}

TEST(Sum, ExcusesOnlyWhatSomeLegalOrderDoes) {
  EXPECT_TRUE(total({0x1p127, 0x1p127, -0x1p127}).is_unjudged());
  EXPECT_FALSE(total({0x1p127, -0x1p127}).is_unjudged());
  EXPECT_FALSE(total({INFINITY, 1}).is_unjudged());
  Sum masked;
  masked.add_product(NAN, 0, formats::f16);
  EXPECT_TRUE(masked.total(SumRules({})).is_unjudged());
}

TEST(Sum, BoundsAnyOrderWithRoundedOrTruncatedAdds) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<double> terms(1 + random() % 300);
    const auto spread = 1 + random() % 30;
    for (double& term : terms)
      term = std::ldexp(normal(random) + static_cast<float>(trial % 3),
                        static_cast<int>(random() % spread));
    const Estimate expected = total(terms);
    trial % 2 == 0 ? static_cast<void>(std::ranges::sort(terms))
                   : static_cast<void>(std::ranges::shuffle(terms, random));
    float rounded = 0;
    double truncated = 0;
    for (const double term : terms) {
      rounded += static_cast<float>(term);
      truncated = round_to(truncated + term, formats::f32, {Rounding::toward_zero});
    }
    ASSERT_LE(std::abs(rounded - expected.value), expected.error);
    ASSERT_LE(std::abs(truncated - expected.value), expected.error);
  }
}

TEST(Sum, TermsInBulkGiveWhatTheyDoOneByOne) {
  std::mt19937 random(3);
  const auto draw = [&] {
    const auto whole = static_cast<double>(random() % 9) - 4;
    return std::ldexp(whole, -static_cast<int>(random() % 2) * 8 - 8);
  };
  for (std::size_t size = 0; size < 3000; size += 1 + size / 8) {
    std::vector<double> a(size);
    std::vector<double> b(size);
    std::ranges::generate(a, draw);
    std::ranges::generate(b, draw);
    std::array<Sum, 2> bulk;
    std::array<Sum, 2> single;
    bulk[0].add_all(a);
    bulk[1].add_products(a, b, formats::f16);
    for (std::size_t i = 0; i < size; ++i) {
      single[0].add(a[i]);
      single[1].add_product(a[i], b[i], formats::f16);
    }
    for (const auto field :
         {&Sum::value, &Sum::magnitude, &Sum::quantum, &Sum::count, &Sum::squares}) {
      ASSERT_DOUBLE_EQ(bulk[0].*field, single[0].*field) << size;
      ASSERT_DOUBLE_EQ(bulk[1].*field, single[1].*field) << size;
    }
  }
}

TEST(Estimate, BoundsTheSameFormulaInF32) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal(0, 30);
  for (int trial = 0; trial < 20000; ++trial) {
    const float a = normal(random);
    const float b = normal(random);
    const Estimate expected = (exact(a) * exact(b) - exact(a)) * sigmoid(exact(b)) / constant(0.3);
    const float got = (a * b - a) * (1 / (1 + std::exp2(-b * std::numbers::log2e_v<float>))) / 0.3F;
    ASSERT_LE(std::abs(got - expected.value), expected.error) << a << " " << b;
    if (b > -80 && std::abs(b - 1) > 0.1) {
      ASSERT_LT(expected.error, std::abs(expected.value) * 0x1p-15);
    }
  }
}

}  // namespace
}  // namespace halfcheck
