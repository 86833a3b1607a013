// Many long sums of f16 or bf16 products, as one stored tensor with no designed inputs.
#include <gmock/gmock.h>

#include <numbers>
#include <numeric>
#include <random>

#include "bounds/sum.hpp"
#include "judge/comparison.hpp"

namespace halfcheck {
namespace {

using Terms = std::span<const double>;
using Adder = std::function<double(Terms)>;

class StoredSums {
 public:
  StoredSums(DType dtype, std::int64_t length, double mean) : dtype_(dtype) {
    std::mt19937 random(1);
    std::normal_distribution<double> normal(mean);
    std::vector<double> pool(1 << 16);
    for (double& term : pool)
      term =
          round_to(normal(random), format_of(dtype)) * round_to(normal(random), format_of(dtype));
    terms_.assign(outputs, std::vector<double>(length));
    for (std::vector<double>& terms : terms_) {
      for (double& term : terms) term = pool[random() % pool.size()];
    }
  }

  Judgement judge(const Adder& add, const Contract& contract = {}) const {
    Tensor got({dtype_, {64, outputs / 64}});
    for (std::int64_t i = 0; i < outputs; ++i) got.set(i, add(terms_[i]));
    return compare(got, contract, [&](Expectation& expect) {
      expect.rows(outputs, 1, 0, [&](std::int64_t i, Results& out) {
        Sum sum;
        sum.add_all(terms_[i]);
        out.push(sum.total(SumRules(contract)));
      });
    });
  }

  static constexpr std::int64_t outputs = 2048;

 private:
  DType dtype_;
  std::vector<std::vector<double>> terms_;
};

// Rounds the running total after each `block` terms.
Adder accumulate(FloatFormat format, Rounding rounding, std::size_t block = 1) {
  return [=](Terms terms) {
    double total = 0;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      total += terms[i];
      if ((i + 1) % block == 0) total = round_to(total, format, {rounding});
    }
    return total;
  };
}

Adder truncating_store(FloatFormat format) {
  return [=](Terms terms) {
    return round_to(std::reduce(terms.begin(), terms.end()), format, {Rounding::toward_zero});
  };
}

// Exact values that lie anywhere in their f16 step, with a bound of several steps.
Judgement judge_large_output(const std::function<double(std::int64_t, double)>& result) {
  constexpr std::int64_t side = 1024;
  const auto wanted = [](std::int64_t i) {
    return 1 + std::fmod(static_cast<double>(i) * std::numbers::phi, 1);
  };
  Tensor got({DType::f16, {side, side}});
  for (std::int64_t i = 0; i < got.size(); ++i) got.set(i, result(i, wanted(i)));
  return compare(got, {}, [&](Expectation& expect) {
    expect.rows(got.size(), 1, 0,
                [&](std::int64_t i, Results& out) { out.push({wanted(i), 0x1p-7, 0x1p-16}); });
  });
}

TEST(LargeOutput, OneBadTileFailsAmongCorrectlyRoundedOnes) {
  const Judgement judgement = judge_large_output([](std::int64_t i, double wanted) {
    return i / 1024 / 32 == 5 && i % 1024 / 32 == 7 ? wanted + 0x1p-9 : wanted;
  });
  EXPECT_THAT(judgement.reason, testing::HasSubstr("in the tile from out[160, 224]"));
}

TEST(LargeOutput, CorrectlyRoundedBatchesStillDiluteAFewStrayOnes) {
  const Judgement judgement = judge_large_output(
      [](std::int64_t i, double wanted) { return i / 32 == 1280 ? wanted + 0x1p-9 : wanted; });
  EXPECT_EQ(judgement.verdict, Verdict::pass) << judgement.reason;
}

class LongSums : public testing::TestWithParam<std::tuple<DType, double>> {};

TEST_P(LongSums, SoundOnesPassAndFaultyOnesFail) {
  const auto [dtype, mean] = GetParam();
  const FloatFormat format = format_of(dtype);
  const StoredSums sums(dtype, 4096, mean);
  EXPECT_EQ(sums.judge(accumulate(formats::f32, Rounding::nearest_even)).reason, "");
  EXPECT_EQ(sums.judge(accumulate(formats::f32, Rounding::toward_zero)).reason, "");
  EXPECT_EQ(sums.judge(accumulate(format, Rounding::nearest_even, 16)).verdict, Verdict::fail);
  EXPECT_EQ(sums.judge(accumulate(format, Rounding::nearest_even, 256)).verdict, Verdict::fail);
  EXPECT_NE(
      sums.judge(accumulate(format, Rounding::nearest_even, 16), {.accumulator = dtype}).verdict,
      Verdict::fail);
  EXPECT_EQ(sums.judge(truncating_store(format)).cause, Cause::truncation);
}

INSTANTIATE_TEST_SUITE_P(Statistics, LongSums,
                         testing::Combine(testing::Values(DType::f16, DType::bf16),
                                          testing::Values(0.0, 1.0)));

TEST(Statistics, EqualOutputsAreOneTrial) {
  const Tensor got({DType::f16, {64, 64}}, std::vector(4096, 1000.0));
  const Judgement judgement = compare(got, {}, [](Expectation& expect) {
    expect.rows(4096, 1, 0, [](std::int64_t, Results& out) { out.push({1001, 2, 0.1, 0.1}); });
  });
  EXPECT_EQ(judgement.verdict, Verdict::pass);
}

TEST(Statistics, ARowMayShareItsNoiseButNoMore) {
  const auto judge_shift = [](double deviations) {
    constexpr double noise = 0x1p-12;
    const auto wanted = [](std::int64_t i) {
      return 1 + std::fmod(static_cast<double>(i) * std::numbers::phi, 1);
    };
    Tensor got({DType::f32, {64, 1024}});
    for (std::int64_t i = 0; i < got.size(); ++i)
      got.set(i, wanted(i) + (i / 1024 == 40 ? deviations * noise : 0));
    return compare(got, {}, [&](Expectation& expect) {
      expect.rows(got.size(), 1, 0,
                  [&](std::int64_t i, Results& out) { out.push({wanted(i), 0x1p-5, 0, noise}); });
    });
  };
  EXPECT_EQ(judge_shift(5).reason, "");
  EXPECT_THAT(judge_shift(7).reason, testing::HasSubstr("in the row from out[40, 0]"));
}

TEST(Statistics, FindOneBadTile) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  std::vector<double> values(512 * 512);
  Tensor got({DType::f16, {512, 512}});
  for (std::int64_t i = 0; i < got.size(); ++i) {
    values[i] = 64 * normal(random);
    got.set(i, values[i] + (i / 512 >= 480 && i % 512 < 32 ? 0.1 : 0.005) * normal(random));
  }
  const Judgement judgement = compare(got, {}, [&](Expectation& expect) {
    expect.rows(got.size(), 1, 0,
                [&](std::int64_t i, Results& out) { out.push({values[i], 1.3, 0.005, 0.005}); });
  });
  EXPECT_THAT(judgement.reason, testing::HasSubstr("tile from out[480, 0]"));
}

}  // namespace
}  // namespace halfcheck
