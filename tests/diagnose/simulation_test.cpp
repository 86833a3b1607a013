#include "formula/simulation.hpp"

#include <gmock/gmock.h>

#include "formula/evaluation.hpp"
#include "formula/formula.hpp"
#include "inputs/random.hpp"

namespace halfcheck::formula {
namespace {

using testing::ElementsAre;

// One line over an f32 tensor x.
class OneLine {
 public:
  OneLine(const std::string& expression, const Shape& shape, const std::vector<double>& x,
          const Shape& result)
      : inputs{{"x", Tensor({DType::f32, shape}, x)}},
        graph(Formula({"out = " + expression})
                  .graph({.dtype = DType::f16,
                          .inputs = {{"x", {DType::f32, shape}}},
                          .outputs = {{"out", {DType::f32, result}}}})),
        out(graph.outputs[0].node),
        sums(sums_behind(graph, out)) {}

  std::vector<double> with(const Fault& fault, Roundings casts = Roundings::skipped) const {
    return Simulation(graph, inputs, casts, 1 << 20)
        .with(fault)
        .values(out, 0, graph[out].size())
        .value();
  }

  Tensors inputs;
  Graph graph;
  NodeId out;
  std::vector<SumSite> sums;
};

OneLine of_row(const std::string& expression, const std::vector<double>& x) {
  return {expression, {std::ssize(x)}, x, {}};
}

TEST(Simulation, ASumInF16StopsAt2048) {
  const OneLine ones = of_row("sum(x, 0)", std::vector<double>(3000, 1));
  EXPECT_THAT(ones.with({}), ElementsAre(3000));
  EXPECT_THAT(ones.with(NarrowSums{ones.sums, {formats::f16}}), ElementsAre(2048));
  EXPECT_THAT(ones.with(NarrowSums{ones.sums, {formats::f16, 2}}), ElementsAre(3000));
  EXPECT_THAT(ones.with(NarrowSums{ones.sums, {formats::bf16}}), ElementsAre(256));
}

TEST(Simulation, EachSumOfAVarianceLosesItsOwnTerms) {
  const OneLine variance = of_row("var(x, 0)", {1, 1, 1, 5});
  ASSERT_EQ(variance.sums.size(), 2);
  EXPECT_THAT(variance.with({}), ElementsAre(3));
  EXPECT_THAT(variance.with(LostTerms{{variance.sums[0]}, 1}), ElementsAre(4.5625));
  EXPECT_THAT(variance.with(LostTerms{{variance.sums[1]}, 1}), ElementsAre(0.75));
}

TEST(Simulation, PutsInTheOtherFaults) {
  EXPECT_THAT(of_row("var(x, 0)", {16384, 16385}).with({}), ElementsAre(0.25));
  EXPECT_THAT(of_row("var(x, 0)", {16384, 16385}).with(OnePassVariance{1}), ElementsAre(0));
  EXPECT_THAT(of_row("logsumexp(x, 0)", {100, 0}).with({}), ElementsAre(100));
  EXPECT_THAT(of_row("logsumexp(x, 0)", {100, 0}).with(NoMaximum{}), ElementsAre(infinity));
  const OneLine root = of_row("rsqrt(sum(x * x, 0) + 0.0625)", {300});
  EXPECT_THAT(root.with(OverflowingSums{root.sums, formats::f16}), ElementsAre(0));
  const OneLine guarded = of_row("sqrt(x + 0.0625)", {4});
  const GuardedRoot site = guarded_roots_behind(guarded.graph, guarded.out).at(0);
  EXPECT_THAT(guarded.with(MovedEps{.root = site, .outside = site.eps}), ElementsAre(2.0625));
  const OneLine next = of_row("x + 1", {2048});
  EXPECT_THAT(next.with(RoundedNodes{{next.out}, formats::f16}), ElementsAre(2048));
  EXPECT_THAT(of_row("cast(x, f16) + 0.5", {2049}).with({}), ElementsAre(2049.5));
  EXPECT_THAT(of_row("cast(x, f16) + 0.5", {2049}).with({}, Roundings::made), ElementsAre(2048.5));
}

TEST(Simulation, PaysOnlyForWhatIsAskedAndStopsAtItsBudget) {
  const OneLine rows("softmax(x, -1)", {1000, 50}, std::vector<double>(50000), {1000, 50});
  const Simulation simulation(rows.graph, rows.inputs, Roundings::skipped, 1000);
  EXPECT_THAT(simulation.values(rows.out, 777, 1).value(), ElementsAre(0.02F));
  EXPECT_EQ(simulation.sums_made(rows.sums[0]), 1);
  EXPECT_FALSE(simulation.values(rows.out, 0, 50000));
}

// Small integers keep f32 and f64 alike, so the two readings of a graph must agree.
TEST(Simulation, MovesElementsAsEvaluationDoesInRunsOfAnyLength) {
  const Random random(1);
  std::vector<double> x(72);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<double>(random.at(i).below(19) - 9);
  const std::vector<std::pair<std::string, Shape>> formulas = {
      {"flip(x, 0) * x[0] - transpose(x + 1, 0, 1)[0, :, None]", {3, 4, 6}},
      {"(x * x)[::-1, 1::2, ::3] + (x + 2)[:, :2, 4:]", {3, 2, 2}},
      {"sum(reshape(x * 2, 6, 12)[:, ::5], 0)", {3}},
      {"cumsum(x, 1) - amax(x, 0)", {3, 4, 6}},
      {"x @ transpose(x[1]) + transpose(x @ transpose(x))", {3, 4, 4}},
      {"cat([x, -x[:, :1], x[:, 2:] // 2], 1) % 5", {3, 7, 6}},
      {"topk(x + arange(6) / 8, 2, -1)[1] + topk(x, 2, -1)[0]", {3, 4, 2}},
      {"sum((x + 1)[arange(5) % 3 - 1, :, 2], 0)", {4}},
      {"index_add(x[:, :3], 1, arange(4) % 3 - 1, x)", {3, 3, 6}},
      {"index_copy(x, 2, 4 - 2 * arange(3), x[..., :3] * 3)", {3, 4, 6}},
      {"where((x > 0) & ~(x == 3), cast(x * 19, e4m3), minimum(x, floor(x / 4)))", {3, 4, 6}}};
  for (const auto& [expression, shape] : formulas) {
    const OneLine line(expression, {3, 4, 6}, x, shape);
    const std::vector<double> expected = Evaluation(line.graph, line.inputs).values(line.out);
    for (const std::int64_t run : {1, 5, 1000}) {
      const Simulation simulation(line.graph, line.inputs, Roundings::skipped, 1 << 20);
      std::vector<double> found;
      while (found.size() < expected.size()) {
        const std::int64_t left = std::ssize(expected) - std::ssize(found);
        const auto piece = simulation.values(line.out, std::ssize(found), std::min(run, left));
        found.insert(found.end(), piece->begin(), piece->end());
      }
      EXPECT_EQ(found, expected) << expression;
    }
  }
}

}  // namespace
}  // namespace halfcheck::formula
