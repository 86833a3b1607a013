#include <gmock/gmock.h>

#include "formula/harness.hpp"

namespace halfcheck::formula {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using enum DType;

// The candidates for a one-element output that pass.
std::vector<double> accepted(const std::string& expression, double x, DType type,
                             const std::vector<double>& candidates) {
  std::vector<double> passing;
  for (const double candidate : candidates) {
    // A second element keeps the case conclusive where zero is right.
    const Tensors results = {{"out", vector_of(type, {candidate, 1})}};
    if (failures({"out = cat([" + expression + ", ones(1)])"}, {{"x", vector_of(f32, {x})}},
                 results)
            .empty())
      passing.push_back(candidate);
  }
  return passing;
}

TEST(Steps, ExactOperandsHaveOneAnswer) {
  EXPECT_THAT(accepted("sign(x - 2) / 2", 2, f32, {-0.5, 0, 0.5, 100}), ElementsAre(0));
  EXPECT_THAT(accepted("floor(x)", 3, f32, {2, 2.5, 3}), ElementsAre(3));
  EXPECT_THAT(accepted("cast(x, i8)", 2.5, i8, {2, 3}), ElementsAre(2));
  EXPECT_THAT(accepted("cast(x, e4m3)", 17, e4m3, {16, 18}), ElementsAre(16));
  EXPECT_THAT(accepted("cast(x, e4m3)", 19, f32, {18, 19, 20}), ElementsAre(20));
  EXPECT_THAT(accepted("floor(log2(x))", 8, f32, {2, 3}), ElementsAre(3));
}

TEST(Steps, AnIntervalThatSpansAStepHasTwoAnswersAndNoneBetween) {
  EXPECT_THAT(accepted("floor(x / 3)", 6, f32, {0, 1, 1.5, 2, 3}), ElementsAre(1, 2));
  EXPECT_THAT(accepted("floor(x / 3)", 7, f32, {1, 2, 3}), ElementsAre(2));
  EXPECT_THAT(accepted("where(sqrt(x) < 2, 10, 20)", 4, f32, {10, 15, 20}), ElementsAre(10, 20));
  EXPECT_THAT(accepted("cast(x / 3, e4m3) * 3", 51, f32, {48, 51, 54}), ElementsAre(48, 54));
  EXPECT_THAT(accepted("cast(x / 3, e4m3)", 51, e4m3, {15, 16, 18, 20}), ElementsAre(16, 18));
  EXPECT_THAT(accepted("floor(x / 3) + 10 * floor(x / 1.5)", 6, f32, {31, 32, 36, 41, 42, 43}),
              ElementsAre(31, 32, 41, 42));
}

TEST(Steps, ACastThatIsThenStoredIsOneRounding) {
  // 257.5 lies between bf16's 256 and 258.
  EXPECT_THAT(accepted("cast(x, dtype)", 257.5, bf16, {256, 258, 260}), ElementsAre(258));
  EXPECT_THAT(accepted("cast(x, dtype) * 2", 257.5, f32, {512, 515, 516, 517}),
              ElementsAre(515, 516));
}

TEST(Steps, CodesMustFitTheKernelsOwnScale) {
  // 6 / 3 may come out just below 2, so the scale is 1 or 2.
  const Lines lines = {"scale = exp2(floor(log2(amax(x, 0) / 3)))", "codes = cast(x / scale, i8)"};
  const auto judged = [&](double scale, const std::vector<double>& codes) {
    return failures(lines, {{"x", vector_of(bf16, {6, -4})}},
                    {{"scale", vector_of(e8m0, {scale})}, {"codes", vector_of(i8, codes)}});
  };
  EXPECT_THAT(judged(1, {6, -4}), IsEmpty());
  EXPECT_THAT(judged(2, {3, -2}), IsEmpty());
  EXPECT_THAT(judged(2, {6, -4}), ElementsAre("codes"));
  EXPECT_THAT(judged(1, {3, -2}), ElementsAre("codes"));
  EXPECT_THAT(judged(4, {3, -2}), ElementsAre("scale"));
}

TEST(Steps, CodesMayComeFromAScaleAsItIsStored) {
  // 130 / 127 = 1.02362 is stored as 1.0234375. 100.81 over those is 98.48 and 98.501.
  const auto judged = [&](double code) {
    return failures(
        {"scale = amax(x, 0) / 127", "codes = cast(x / scale, i8)"},
        {{"x", vector_of(f32, {130, 100.81})}},
        {{"scale", vector_of(bf16, {1.0234375})}, {"codes", vector_of(i8, {127, code})}});
  };
  EXPECT_THAT(judged(98), IsEmpty());
  EXPECT_THAT(judged(99), IsEmpty());
  EXPECT_THAT(judged(100), ElementsAre("codes"));
}

TEST(Steps, TopkRanksEqualValuesEitherWay) {
  const auto judged = [&](const std::vector<double>& ids, const std::vector<double>& picked) {
    return failures({"ids = cast(topk(x, 2).indices, i32)", "picked = y[ids]"},
                    {{"x", vector_of(bf16, {5, 1, 7, 5})}, {"y", vector_of(bf16, {1, 2, 3, 4})}},
                    {{"ids", vector_of(i32, ids)}, {"picked", vector_of(bf16, picked)}});
  };
  EXPECT_THAT(judged({2, 0}, {3, 1}), IsEmpty());
  EXPECT_THAT(judged({2, 3}, {3, 4}), IsEmpty());
  EXPECT_THAT(judged({2, 3}, {3, 1}), ElementsAre("picked"));
  for (const std::vector<double>& wrong :
       {std::vector<double>{0, 2}, {2, 2}, {2, 1}, {2, 4}, {2, -1}})
    EXPECT_THAT(judged(wrong, {3, 1}), ElementsAre("ids"));
}

TEST(Steps, AnUnsortedTopkTakesAnyOrder) {
  const auto judged = [&](const std::vector<double>& ids, const std::vector<double>& top) {
    return failures({"top, ids = topk(x, 2, sorted=False)"}, {{"x", vector_of(bf16, {5, 1, 7, 4})}},
                    {{"ids", vector_of(i32, ids)}, {"top", vector_of(bf16, top)}});
  };
  EXPECT_THAT(judged({2, 0}, {7, 5}), IsEmpty());
  EXPECT_THAT(judged({0, 2}, {5, 7}), IsEmpty());
  EXPECT_THAT(judged({0, 2}, {7, 5}), ElementsAre("top"));
  EXPECT_THAT(judged({2, 3}, {7, 4}), ElementsAre("ids", "top"));
}

TEST(Steps, AStepMayFeedASumAndSeveralOutputs) {
  EXPECT_THAT(
      failures({"n = floor(x / 3)", "share = n / sum(n)", "twice = 2 * n + sum(n)"},
               {{"x", vector_of(f32, {4, 10})}},
               {{"share", vector_of(f32, {0.25, 0.75})}, {"twice", vector_of(f32, {6, 11})}}),
      ElementsAre("twice"));
}

TEST(Steps, AnOutputThatHidesAStepLeavesItOpenForTheOthers) {
  const auto judged = [](double clamped, double whole) {
    return failures({"q = floor(x / 3)", "clamped = minimum(q, 7)", "whole = q * 2"},
                    {{"x", vector_of(f32, {30})}},
                    {{"clamped", vector_of(f32, {clamped})}, {"whole", vector_of(f32, {whole})}});
  };
  EXPECT_THAT(judged(7, 18), IsEmpty());
  EXPECT_THAT(judged(7, 20), IsEmpty());
  EXPECT_THAT(judged(7, 22), ElementsAre("whole"));
}

TEST(Steps, RoundKeepsLargeValues) {
  EXPECT_THAT(accepted("round(x)", 0x1p70, f32, {0x1p63, 0x1p70}), ElementsAre(0x1p70));
  EXPECT_THAT(accepted("round(x)", 2.5, f32, {2, 3}), ElementsAre(2));
}

TEST(Steps, OnlyAFloatHasANegativeZero) {
  EXPECT_THAT(accepted("1 / cast(x, e4m3)", -1e-9, f32, {-infinity, infinity}),
              ElementsAre(-infinity));
  EXPECT_THAT(accepted("1 / cast(x, i8)", -0.25, f32, {-infinity, infinity}),
              ElementsAre(infinity));
}

TEST(Steps, AWideIntervalAroundZeroDoesNotSaturate) {
  const std::vector<Estimate> codes =
      estimates_of({"out = cast(gelu_tanh(x), e4m3)"}, {{"x", vector_of(f32, {-6e13})}}, {1});
  EXPECT_LE(std::abs(codes[0].value), codes[0].error);
}

TEST(Steps, AnUnspecifiedElementTakesAnyValue) {
  EXPECT_THAT(accepted("where(x > 0, unspecified, x) + 1", 1, f32, {2, 7}), ElementsAre(2, 7));
  EXPECT_THAT(accepted("where(x > 0, unspecified, x) + 1", -3, f32, {-2, 7}), ElementsAre(-2));
}

}  // namespace
}  // namespace halfcheck::formula
