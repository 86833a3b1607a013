#include <gmock/gmock.h>

#include <set>

#include "inputs/sum_patterns.hpp"
#include "inputs/values.hpp"

namespace halfcheck {
namespace {

const SumPattern& pattern(std::string_view name) {
  return *std::ranges::find(sum_patterns(), name, &SumPattern::name);
}

// Random123's known-answer vector for philox4x32 with 7 rounds.
TEST(Random, IsPhilox) {
  EXPECT_THAT(Random(0).at(0).words,
              testing::ElementsAre(0x5f6fb709, 0x0d893f64, 0x4f121f81, 0x4f730a48));
}

TEST(Random, BufferingChangesNoDraw) {
  const Random random(0x1234'5678'9ABC'DEF0);
  BufferedRandom buffered(random);
  for (std::int64_t turn = 0; turn < 200; ++turn) {
    const Draw choice = Random(2).at(turn);
    const std::int64_t lane = choice.below(7) - 1;
    const std::int64_t first = (turn % 3 - 1) * (1LL << 32) - choice.words[0] % 50;
    for (std::int64_t i = first; i < first + choice.words[1] % 100; ++i)
      ASSERT_EQ(buffered.at(i, lane).words, random.at(i, lane).words) << i << " " << lane;
  }
}

TEST(Random, StreamsDiffer) {
  const Random random(1);
  EXPECT_NE(random.stream("ab").at(0).words, random.stream("ba").at(0).words);
  EXPECT_NE(random.stream("x").at(0).words, Random(2).stream("x").at(0).words);
}

TEST(Values, EveryCodeComesOnce) {
  std::set<std::uint32_t> codes;
  for (int i = 0; i < 65536; ++i) codes.insert(code_at(i, Random(1).at(i), formats::f16));
  EXPECT_EQ(codes.size(), 65536);
  EXPECT_EQ(*codes.rbegin(), 65535);
}

TEST(SumPatterns, CancellingSumsAreExactAndSmall) {
  const Random terms(1);
  const Random factors(2);
  for (const FloatFormat& format : {formats::f32, formats::f16, formats::bf16, formats::e5m2}) {
    for (const std::int64_t n : {1, 2, 3, 64, 257, 4096, 20001}) {
      double total = 0;
      double magnitude = 0;
      for (std::int64_t k = 0; k < n; ++k) {
        const double term = pattern("cancelling").term({k, n, 0, format, terms, terms});
        const double factor = pattern("cancelling").factor({k, n, 5, format, factors, terms});
        ASSERT_TRUE(term != 0 && round_to(term, format) == term) << term;
        total += term * factor * 128;
        magnitude += std::abs(term * factor * 128);
      }
      EXPECT_THAT(total, testing::AnyOf(1, 2, 3)) << n;
      EXPECT_LT(magnitude, 0x1p23) << n;
    }
  }
}

TEST(SumPatterns, SparseSumsHaveThreeTermsAZone) {
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const Random random(seed);
    for (const std::int64_t n : {18, 67, 1032, 9001}) {
      int nonzero = 0;
      for (std::int64_t k = 0; k < n; ++k) {
        nonzero += pattern("sparse").term({k, n, 0, formats::f16, random, random}) != 0 ? 1 : 0;
      }
      EXPECT_EQ(nonzero, 18) << n;
    }
  }
}

}  // namespace
}  // namespace halfcheck
