// The ops that work along rows: known faults with their right values, and properties.
#include <gtest/gtest.h>

#include <numbers>
#include <numeric>

#include "ops/examples.hpp"

namespace halfcheck {
namespace {

using enum DType;

Problem one_row(const std::string& op, DType dtype, int cols, const Numbers& x,
                const std::string& more = "") {
  return example(op, dtype, "rows=1,cols=" + std::to_string(cols) + "," + more, {{"x", x}});
}

Problem generated(const std::string& op, const std::string& settings, std::uint64_t seed) {
  Case recipe(find_op(op), f16, "normal");
  recipe.apply(settings);
  return generate(recipe, seed);
}

double total_of(const Numbers& values) { return std::reduce(values.begin(), values.end()); }

TEST(RowFaults, NarrowAccumulator) {
  expect_caught(one_row("softmax", bf16, 512, {3}), {1.0 / 256}, {1.0 / 512});
  expect_caught(one_row("sum", bf16, 258, {1}), {256}, {258});
  expect_caught(one_row("cumsum", bf16, 3, {256, 1, 1}), {256}, {256, 256, 258});
  expect_caught(one_row("log_softmax", f16, 2, {0, -8}), {0, -8}, {-3.354e-4, -8});
}

TEST(RowFaults, IntermediateOverflow) {
  expect_caught(one_row("norm", f16, 5, {256}), {INFINITY}, {572.5});
  expect_caught(one_row("mean", f16, 2, {40000}), {INFINITY}, {40000});
  expect_caught(one_row("log_softmax", f16, 65520, {0}), {-INFINITY}, {-11.09});
  expect_caught(one_row("softmax", f16, 2, {100}), {NAN}, {0.5});
  expect_caught(one_row("rms_norm", f16, 2, {300, -300}), {0}, {1, -1});
}

TEST(RowFaults, Cancellation) {
  const Problem problem = one_row("var", bf16, 64, {5, 5.0625}, "correction=0");
  expect_caught(problem, {-0.125}, {0.000977});
  EXPECT_EQ(verdict_on(problem, {0}), Verdict::fail);
}

TEST(RowFaults, MasksAndVeryNegativeLogits) {
  expect_caught(one_row("softmax", f16, 2, {-INFINITY, 1}), {NAN}, {0, 1});
  expect_caught(one_row("softmax", f16, 2, {-INFINITY}), {0}, {NAN});
  expect_caught(one_row("softmax", f16, 2, {-30000}), {NAN}, {0.5});
}

TEST(RowFaults, EpsOutsideTheRoot) {
  expect_caught(one_row("layer_norm", f16, 2, {1, -1}, "eps=3"), {0.25, -0.25}, {0.5, -0.5});
}

TEST(RowFaults, IgnoredRowCounted) {
  expect_caught(example("cross_entropy", f16, "rows=2,cols=2", {{"x", {0}}, {"target", {1, -100}}}),
                {std::numbers::ln2 / 2}, {std::numbers::ln2});
}

TEST(RowFaults, RaggedRowCorruptsTheNext) {
  const Problem problem = example("rms_norm", f16, "rows=7,cols=769", {{"x", {2}}});
  Numbers corrupted(std::size_t{7} * 769, 1);
  corrupted[769] = 0;
  expect_caught(problem, corrupted, {1});
}

// These lie on each side of the sizes in which references read and keep a row.
class RowProperties : public testing::TestWithParam<int> {
 protected:
  static Problem row_of(const std::string& op, const std::string& more = "") {
    return generated(op, "rows=1,cols=" + std::to_string(GetParam()) + "," + more, GetParam());
  }
};

TEST_P(RowProperties, ProbabilitiesAddUpToOneAndMatchTheirLogarithms) {
  const Problem softmax = row_of("softmax");
  Problem log_softmax = row_of("log_softmax");
  log_softmax.inputs = softmax.inputs;
  const Numbers probabilities = reference_values(softmax);
  const Numbers logarithms = reference_values(log_softmax);
  EXPECT_NEAR(total_of(probabilities), 1, 1e-11);
  for (std::size_t i = 0; i < probabilities.size(); ++i)
    ASSERT_NEAR(std::log(probabilities[i]), logarithms[i], 1e-11) << i;
}

TEST_P(RowProperties, ALayerNormHasMeanZeroAndVarianceOne) {
  const Numbers z = reference_values(row_of("layer_norm", "eps=0"));
  EXPECT_NEAR(total_of(z), 0, 1e-7);
  EXPECT_NEAR(std::inner_product(z.begin(), z.end(), z.begin(), 0.0) / GetParam(), 1, 1e-11);
}

TEST_P(RowProperties, ScalingXChangesNoNormSoGradientsAreOrthogonalToIt) {
  for (const char* op : {"layer_norm_backward", "rms_norm_backward"}) {
    const Problem problem = row_of(op, "eps=0,with=weight");
    const Numbers gradient = reference_values(problem);
    const Numbers x = problem.input("x").values();
    EXPECT_NE(gradient[0], 0) << op;
    EXPECT_NEAR(std::inner_product(x.begin(), x.end(), gradient.begin(), 0.0), 0, 1e-7) << op;
  }
}

TEST_P(RowProperties, ACumulativeSumStepsByEachTerm) {
  const Problem problem = row_of("cumsum");
  Numbers steps = reference_values(problem);
  std::adjacent_difference(steps.begin(), steps.end(), steps.begin());
  EXPECT_EQ(steps, problem.input("x").values());
}

INSTANTIATE_TEST_SUITE_P(Widths, RowProperties, testing::Values(3, 2049, 32768, 32771));

}  // namespace
}  // namespace halfcheck
