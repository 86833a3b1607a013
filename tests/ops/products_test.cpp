// Matrix products, attention and rope: known faults, and properties of their references.
#include <gtest/gtest.h>
#include <tbb/global_control.h>

#include <fmt/core.h>

#include "ops/examples.hpp"
#include "ops/input_builder.hpp"

namespace halfcheck {
namespace {

using enum DType;

Problem generated(const std::string& op, DType dtype, const std::string& pattern,
                  const std::string& settings) {
  Case recipe(find_op(op), dtype, pattern);
  recipe.apply(settings);
  return generate(recipe, 1);
}

TEST(Matmul, NarrowSplitKPartials) {
  expect_caught(example("matmul", bf16, "m=1,k=4,n=1", {{"a", {256, 1, -128, -128}}, {"b", {1}}}),
                {0}, {1});
}

TEST(Matmul, F32RunAsTf32) {
  const Problem problem = example("matmul", f32, "m=1,k=1,n=1", {{"a", {1024.5}}, {"b", {1}}});
  expect_caught(problem, {1025}, {1024.5});
  EXPECT_EQ(assess(problem, Tensor({f32, {1, 1}}, Numbers{1025}), {.tf32 = true}).verdict,
            Verdict::pass);
}

TEST(Matmul, InfinityIsRightOnlyWhereTheAnswerDoesNotFit) {
  expect_caught(example("gemv", f16, "m=2,k=2", {{"a", {256, -255, 256, 0}}, {"x", {256}}}),
                {INFINITY, INFINITY}, {256, INFINITY});
}

TEST(Matmul, LayoutsAndScales) {
  const Inputs inputs = {{"a", {1, 2, 3, 4}}, {"b", {5, 6, 7, 8}}};
  const auto values = [&](const std::string& layout) {
    return reference_values(example("matmul", f16, "m=2,k=2,n=2" + layout, inputs));
  };
  EXPECT_EQ(values(""), Numbers({19, 22, 43, 50}));
  EXPECT_EQ(values(",trans_a=true"), Numbers({26, 30, 38, 44}));
  EXPECT_EQ(values(",trans_b=true"), Numbers({17, 23, 39, 53}));
  Inputs scaled = inputs;
  scaled.insert({{"scale_a", {1, 2}}, {"scale_b", {3, 0.5}}});
  EXPECT_EQ(reference_values(example("scaled_matmul", e4m3, "m=2,k=2,n=2,rowwise=true", scaled)),
            Numbers({51, 11.5, 234, 53}));
}

// estimates() sums term by term, while assess() screens a product of this size.
TEST(Matmul, ScreeningJudgesEachElementAsItsOwnBoundDoes) {
  for (const std::string pattern : {"normal", "cancelling", "sparse"}) {
    const Problem problem = generated("matmul", f16, pattern, "m=70,k=1400,n=90,out_dtype=f32");
    const std::vector<Estimate> expected = estimates(problem);
    // Few doubtful outputs are summed one by one, and many get a product of magnitudes.
    for (const std::int64_t step : {1, 101}) {
      Tensor out(problem.output_type(), reference_values(problem));
      std::int64_t wrong = 0;
      for (std::int64_t i = 0; i < out.size(); i += step) {
        const Estimate& each = expected[i];
        const double outside = 1.05 * each.error + 4 * formats::f32.ulp(each.value);
        out.set(i, each.value + (i % 2 == 0 ? outside : 0.95 * each.error));
        wrong += i % 2 == 0 ? 1 : 0;
      }
      EXPECT_EQ(assess(problem, out, {}).counts.wrong, wrong) << pattern << step;
    }
  }
}

TEST(Attention, EqualScoresAverageTheKeysThatEachQuerySees) {
  const std::string shape = "heads=1,kv_heads=1,q_len=2,kv_len=4,dim=1";
  const Inputs inputs = {{"q", {0}}, {"k", {1}}, {"v", {1, 3, 5, 7}}};
  expect_caught(example("attention", f16, shape, inputs), {1, 2}, {4, 4});
  expect_caught(example("attention", f16, shape + ",is_causal=true", inputs), {3, 4}, {1, 2});
}

TEST(Attention, NarrowDenominator) {
  expect_caught(example("attention", bf16, "heads=1,kv_heads=1,q_len=1,kv_len=512,dim=1",
                        {{"q", {0}}, {"k", {0}}, {"v", {1}}}),
                {2}, {1});
}

TEST(Attention, ScoresPastTheDtypesRange) {
  expect_caught(example("attention", f16, "heads=1,kv_heads=1,q_len=1,kv_len=2,dim=1",
                        {{"q", {256}}, {"k", {-300, -256}}, {"v", {1, 3}}}),
                {NAN}, {3});
}

TEST(Attention, ConsecutiveHeadsShareKeys) {
  expect_caught(example("attention", f16, "heads=4,kv_heads=2,q_len=1,kv_len=1,dim=1",
                        {{"q", {1}}, {"k", {1}}, {"v", {5, 7}}}),
                {5, 7, 5, 7}, {5, 5, 7, 7});
}

TEST(Attention, TheOrderOfKeysChangesNeitherValueNorBound) {
  const Problem problem =
      generated("attention", f16, "peaked", "heads=1,kv_heads=1,q_len=29,kv_len=150,dim=9");
  Problem turned = problem;
  for (const std::string name : {"k", "v"}) {
    Numbers values = problem.input(name).values();
    std::ranges::rotate(values, values.begin() + std::ptrdiff_t{41} * 9);
    turned.inputs[name] = Tensor(problem.input(name).type(), values);
  }
  const std::vector<Estimate> before = estimates(problem);
  const std::vector<Estimate> after = estimates(turned);
  for (std::size_t i = 0; i < before.size(); ++i) {
    EXPECT_NEAR(after[i].value, before[i].value, 1e-12);
    EXPECT_NEAR(after[i].error / before[i].error, 1, 1e-4);
  }
}

TEST(Rope, NarrowPosition) {
  expect_caught(example("rope", bf16, "heads=1,len=1,dim=2", {{"x", {1, 0}}, {"positions", {257}}}),
                {-0.0398, -0.9992}, {0.81931, -0.57336});
}

TEST(Rope, KeepsTheLengthOfEachPair) {
  for (const bool interleaved : {false, true}) {
    const Problem problem = generated("rope", f16, "far_positions",
                                      fmt::format("len=9,dim=6,interleaved={}", interleaved));
    const Numbers x = problem.input("x").values();
    const Numbers out = reference_values(problem);
    for (std::size_t pair = 0; pair < x.size() / 2; ++pair) {
      const std::size_t i = interleaved ? 2 * pair : pair / 3 * 6 + pair % 3;
      const std::size_t j = i + (interleaved ? 1 : 3);
      EXPECT_NEAR(std::hypot(out[i], out[j]), std::hypot(x[i], x[j]), 1e-12);
    }
  }
}

TEST(Products, TheThreadCountChangesNoFigure) {
  for (const Problem& problem : {generated("matmul", f16, "normal", "m=300,k=100,n=400"),
                                 generated("attention", f16, "normal", "q_len=200,dim=16")}) {
    Numbers values = reference_values(problem);
    for (double& value : values) value *= 1.001;
    const Tensor out(problem.output_type(), values);
    const Judgement on_all = assess(problem, out, {});
    const tbb::global_control one(tbb::global_control::max_allowed_parallelism, 1);
    const Judgement on_one = assess(problem, out, {});
    EXPECT_EQ(on_one.full_reason(), on_all.full_reason());
    EXPECT_EQ(on_one.errors.value_or(Errors{}).over_bound,
              on_all.errors.value_or(Errors{}).over_bound);
  }
}

}  // namespace
}  // namespace halfcheck
