#include <gmock/gmock.h>

#include "formula/reads.hpp"
#include "ops.hpp"
#include "ops/assess.hpp"
#include "ops/case_graph.hpp"
#include "ops/workload.hpp"

namespace halfcheck {
namespace {

using formula::Use;
using testing::ElementsAre;

std::vector<formula::Site> sites(const Op& op, Use use) {
  formula::Freedom freedom;
  for (const Operand& input : op.inputs) freedom.any_value.insert(input.name);
  std::vector<formula::Site> found = find_sites(graph_of(Case(op, DType::f16, "")), freedom);
  std::erase_if(found, [&](const formula::Site& site) { return site.use != use; });
  return found;
}

TEST(Sites, AProductNamesItsTermsFactorsScalesAndBias) {
  const Op op = formula_op({{"a", matrix}, {"b", {"n", "cols"}}, {"scale", {"n"}}, {"bias", {"n"}}},
                           {"rows", "n"}, {"out = (a @ transpose(b)) * scale + bias"});
  const std::vector<formula::Site> sums = sites(op, Use::sum);
  ASSERT_EQ(sums.size(), 1);
  EXPECT_EQ(sums[0].lead.input, "a");
  EXPECT_EQ(sums[0].factor->input, "b");
  EXPECT_EQ(sums[0].length, 8);
  EXPECT_THAT(sums[0].multipliers, ElementsAre("scale"));
  EXPECT_THAT(sums[0].addends, ElementsAre("bias"));
  EXPECT_TRUE(sums[0].is_exact && sums[0].is_final);
}

TEST(Sites, FunctionsAndRoundedScalesAreNoted) {
  const auto sum_of = [](const std::string& line) {
    return sites(formula_op({{"x", matrix}}, {"rows"}, {line}), Use::sum).at(0);
  };
  EXPECT_TRUE(sum_of("out = sum(x * 0.25, -1)").is_exact);
  EXPECT_FALSE(sum_of("out = sum(x * 0.1, -1)").is_exact);
  EXPECT_FALSE(sum_of("out = sum(tanh(x), -1)").is_exact);
  EXPECT_FALSE(sum_of("out = tanh(sum(x, -1))").is_final);
}

TEST(Sites, AFusedQuantiserHasAVarianceAMaximumAndACast) {
  const Op op = formula_op({{"x", matrix}, {"residual", matrix}}, matrix,
                           {"t = x + residual", "y = t * rsqrt(mean(t * t, -1) + 0.125)",
                            "out = cast(y / amax(abs(y), -1) * 448, e4m3)"});
  EXPECT_EQ(sites(op, Use::squares).at(0).constant, 0.125);
  EXPECT_THAT(sites(op, Use::squares).at(0).addends, ElementsAre("residual"));
  EXPECT_EQ(sites(op, Use::maximum).at(0).lead.input, "x");
  EXPECT_EQ(sites(op, Use::narrow_cast).at(0).target, DType::e4m3);
  EXPECT_TRUE(sites(op, Use::sum).empty());
}

// Summed in any layout, the cancelling pattern leaves one unit of 2^-7.
TEST(Places, FollowViewsGathersAndMasks) {
  const CaseHints hints = {.values = {{"i", {ValuesKind::distinct, {{"high", "rows"}}}}}};
  for (const std::string line :
       {"out = sum(x, -1)[:n]", "out = sum(x, 0)[0, :n]", "out = sum(reshape(x, n, -1), -1)",
        "out = sum(flip(transpose(x), -1), -1)[:n]", "out = sum(x[i], 0)[0, :n]",
        "out = sum(where(arange(cols) <= i[:, None], x[:n], 0), -1)",
        "out = index_add(zeros(2,2), 0, arange(rows)%2, x[:, 1:3])[arange(n)//2, arange(n)%2]"}) {
    const Op op = formula_op({{"x", matrix}, {"i", {"n"}, Role::index}}, {"n"}, {line}, hints);
    const std::vector<Estimate> totals = estimates(problem_of(op, "cancelling"));
    const auto is_unit = [](const Estimate& total) { return std::abs(total.value) == 0x1p-7; };
    // Where something follows the sum, one line stays ordinary.
    EXPECT_GE(std::ranges::count_if(totals, is_unit), 3) << line;
  }
}

// The oracle changes one element at a time, and sees whether the output does.
TEST(Reads, AreTheElementsThatChangeAnOutput) {
  const CaseHints hints = {
      .values = {{"i", {ValuesKind::distinct, {{"high", "rows"}}}},
                 {"slots", {ValuesKind::distinct, {{"high", "rows"}, {"padding", "-1"}}}},
                 {"lengths", {ValuesKind::lengths, {{"max", "rows - 1"}}}}}};
  const std::string used = "(arange(rows) < lengths[:, None])";
  const std::string scores = "(y @ transpose(x))";
  for (const std::string& line : std::vector<std::string>{
           "out = x[i] + y", "out = x[1:5, ::-1] * y[0]", "out = index_copy(x, 0, slots, y)[2:]",
           "out = index_add(x, 0, slots, y)[:n]", "out = cat([x[:, :3], x[:, 4:], x[:, :1]], 1)[i]",
           "out = where(arange(cols) < lengths[:, None], y, x[:n])",
           "out = cumsum(x, -1)[:n, 2:3] + sum(y, 0)[:, :1] + zeros(cols)",
           "out = (x @ transpose(y))[:n, 1:2] + zeros(cols)",
           fmt::format("out = softmax(where({}, {} / 8, -inf), -1) @ x", used, scores),
           fmt::format("out = softmax({} / 8 + where({}, 0, -inf), -1) @ x", scores, used),
           "out = sum(exp(where(" + used + ", y[:, :rows], -inf))[..., None] * x, 1)[:, 0]"}) {
    const Op op = formula_op({{"x", matrix},
                              {"y", {"n", "cols"}},
                              {"i", {"n"}, Role::index},
                              {"slots", {"n"}, Role::index},
                              {"lengths", {"n"}, Role::index}},
                             {"n", "cols"}, {line}, hints);
    for (const std::uint64_t seed : {1, 2}) {
      Problem problem = problem_of(op, "normal", "", seed);
      const formula::Graph graph = graph_of(problem);
      const formula::Reads reads(graph, problem.inputs);
      const auto output = [&] {
        return formula::Evaluation(graph, problem.inputs).values(graph.outputs[0].node);
      };
      const std::vector<double> before = output();
      for (const char* name : {"x", "y"}) {
        Tensor& input = problem.inputs.at(name);
        for (std::int64_t i = 0; i < input.size(); ++i) {
          const double held = input.at(i);
          input.set(i, held + 1);
          // A softmax of one key is 1, whatever its query.
          const bool is_idle_query = line.find("softmax") != std::string::npos && *name == 'y';
          if (!is_idle_query) {
            EXPECT_EQ(reads.of_input(name).contains(i), output() != before)
                << line << ": " << name << i;
          }
          input.set(i, held);
        }
      }
    }
  }
}

TEST(Reads, IncludeValuesBehindACausalMask) {
  const Op op =
      formula_op({{"s", {"n", "rows"}}, {"v", matrix}}, {"n", "cols"},
                 {"out = softmax(where(arange(rows) <= arange(n)[:, None], s, -inf), -1) @ v"});
  const Problem problem = problem_of(op, "normal");
  const formula::Graph graph = graph_of(problem);
  EXPECT_TRUE(formula::Reads(graph, problem.inputs).of_input("v").is_all);
}

TEST(Reads, LeaveTheInputsOfAGraphWithNoMaskUncopied) {
  const Op op = formula_op({{"x", matrix}}, {"n", "cols"}, {"out = x[:n]"});
  const Problem problem = problem_of(op, "unread_nan");
  ASSERT_TRUE(std::isnan(problem.input("x").at(47)));
  const Tensors kept = with_unread_zeroed(graph_of(problem), problem.inputs);
  EXPECT_EQ(kept.at("x").bytes().data(), problem.input("x").bytes().data());
}

TEST(Work, IsReadFromTheFormula) {
  const Case product = Case::parse("matmul/f16/normal/batch=2,m=3,k=5,n=7");
  EXPECT_EQ(multiply_adds(product), 2 * 3 * 5 * 7);
  EXPECT_EQ(summed_length(product), 5);
  const std::string heads =
      "attention/f16/normal/batch=1,heads=2,kv_heads=1,q_len=9,kv_len=9,dim=64";
  EXPECT_EQ(multiply_adds(Case::parse(heads)), 2 * (2 * 9 * 9 * 64));
  EXPECT_EQ(multiply_adds(Case::parse(heads + ",is_causal=true")), 2 * 9 * 9 * 64);
  EXPECT_EQ(summed_length(Case::parse(heads)), 9);
  EXPECT_EQ(summed_length(Case::parse("add/f16/normal/n=9")), 0);
  EXPECT_EQ(bytes_touched(generate(Case::parse("dot/f16/normal/n=10,incx=3"), 1)),
            2 * (10 + 10 + 1));

  const Op gather =
      formula_op({{"x", matrix}, {"i", {"n"}, Role::index}}, {"n", "cols"}, {"out = x[i]"},
                 {.values = {{"i", {ValuesKind::distinct, {{"high", "rows"}}}}}});
  EXPECT_EQ(bytes_touched(problem_of(gather, "normal", "rows=100")), 2 * (4 * 8 * 2) + 4 * 8);
}

}  // namespace
}  // namespace halfcheck
