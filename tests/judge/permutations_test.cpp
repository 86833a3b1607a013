#include "judge/permutations.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>

namespace halfcheck {
namespace {

using Row = std::vector<double>;
using Shuffle = std::function<void(Row&, std::mt19937&)>;

Judgement judge(std::int64_t n, std::int64_t count, const Shuffle& shuffle, unsigned seed = 1) {
  std::mt19937 random(seed);
  Tensor rows({DType::f16, {count, n}});
  for (std::int64_t i = 0; i < count; ++i) {
    Row row(n);
    std::iota(row.begin(), row.end(), 0);
    shuffle(row, random);
    rows.write(i * n, row);
  }
  return judge_permutations(rows);
}

void fair(Row& row, std::mt19937& random) { std::ranges::shuffle(row, random); }

TEST(Permutations, AFairShufflePasses) {
  for (unsigned seed = 0; seed < 4; ++seed) {
    for (const auto& [n, count] : {std::pair(1, 5), {2, 3000}, {4, 5000}, {17, 1000}, {2049, 20}}) {
      EXPECT_EQ(judge(n, count, fair, seed).verdict, Verdict::pass) << n;
    }
  }
}

TEST(Permutations, ValuesThatTheDtypeCannotHoldFail) {
  EXPECT_EQ(judge(2050, 1, fair).cause, Cause::invalid_permutation);
}

TEST(Permutations, SwappingWithAnyPlaceIsBiased) {
  const auto naive = [](Row& row, std::mt19937& random) {
    for (double& value : row) std::swap(value, row[random() % row.size()]);
  };
  EXPECT_EQ(judge(4, 20000, naive).cause, Cause::biased_permutation);
}

TEST(Permutations, SingleCyclesAreBiased) {
  const auto sattolo = [](Row& row, std::mt19937& random) {
    for (std::size_t i = row.size() - 1; i > 0; --i) std::swap(row[i], row[random() % i]);
  };
  EXPECT_EQ(judge(257, 300, sattolo).cause, Cause::biased_permutation);
}

TEST(Permutations, TiedSortKeysAreBiased) {
  const auto by_short_keys = [](Row& row, std::mt19937& random) {
    std::vector<std::uint16_t> keys(row.size());
    std::ranges::generate(keys, std::ref(random));
    std::ranges::stable_sort(row, {}, [&](double i) { return keys[static_cast<std::size_t>(i)]; });
  };
  EXPECT_EQ(judge(2049, 800, by_short_keys).cause, Cause::biased_permutation);
}

TEST(Permutations, RowsThatShareASeedFail) {
  const auto same = [](Row& row, std::mt19937&) { std::ranges::shuffle(row, std::mt19937(1)); };
  EXPECT_EQ(judge(100, 2, same).cause, Cause::biased_permutation);
}

}  // namespace
}  // namespace halfcheck
