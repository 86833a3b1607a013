// A formula's attention node, beside the built-in op and a plain softmax in the test.
#include <gtest/gtest.h>

#include <random>

#include "formula/evaluation.hpp"
#include "judge/comparison.hpp"
#include "ops/case_graph.hpp"
#include "ops/examples.hpp"

namespace halfcheck {
namespace {

using enum DType;

std::vector<Estimate> estimates_of(formula::Evaluation& evaluation, const std::string& output) {
  return collect(evaluation.graph().output(output).type.element_count(), {},
                 [&](Expectation& expect) { evaluation.describe(output, expect); })
      .estimates;
}

Problem generated(DType dtype, const std::string& pattern, const std::string& settings) {
  Case recipe(find_op("attention"), dtype, pattern);
  recipe.apply(settings);
  return generate(recipe, 1);
}

TEST(AttentionNode, GivesTheBuiltInBound) {
  for (const Pattern& pattern : find_op("attention").patterns) {
    for (const std::string settings :
         {"batch=2,heads=4,kv_heads=2,q_len=70,kv_len=90,dim=16,is_causal=true",
          "heads=3,kv_heads=1,q_len=1,kv_len=131,dim=7,scale=0.2511"}) {
      const Problem problem = generated(f16, pattern.name, settings);
      formula::Evaluation evaluation(graph_of(problem), problem.inputs);
      const std::vector<Estimate> found = estimates_of(evaluation, "out");
      const std::vector<Estimate> wanted = estimates(problem);
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        ASSERT_FLOAT_EQ(found[i].error, wanted[i].error) << problem.id();
        ASSERT_FLOAT_EQ(found[i].drift, wanted[i].drift) << problem.id();
        ASSERT_FLOAT_EQ(found[i].noise, wanted[i].noise) << problem.id();
      }
    }
  }
}

constexpr int heads = 2;
constexpr int queries = 30;
constexpr int keys = 150;
constexpr int dim = 16;
constexpr int value_dim = 8;

// A query and a key.
struct Pair {
  double product;
  int query;
  int key;
  double bias;
  int length;
};

struct Spelling {
  std::string name;
  std::string scores;
  double (*score)(const Pair&);
  std::string values = "v";
  double value_scale = 1;
};

void PrintTo(const Spelling& spelling, std::ostream* out) { *out << spelling.name; }

double hidden_unless(bool is_seen, double score) { return is_seen ? score : -infinity; }

class Spelled : public testing::Test {
 protected:
  Spelled() {
    std::mt19937 random(1);
    const auto add = [&](const std::string& name, DType dtype, const Shape& shape) {
      Tensor& tensor = inputs_[name] = Tensor({dtype, shape});
      for (std::int64_t i = 0; i < tensor.size(); ++i)
        tensor.set(i, std::normal_distribution()(random));
    };
    add("q", f16, {heads, queries, dim});
    add("k", f16, {heads, keys, dim});
    add("v", f16, {heads, keys, value_dim});
    add("bias", f32, {queries, keys});
    inputs_["lengths"] = Tensor({i32, {heads}}, Numbers{37, 129});
  }

  formula::Evaluation evaluate(const std::string& scores, const std::string& values = "v") const {
    formula::Bindings bindings{.dtype = f16};
    for (const auto& [name, tensor] : inputs_) bindings.inputs[name] = tensor.type();
    bindings.outputs = {{"out", {f16, {heads, queries, value_dim}}},
                        {"lse", {f32, {heads, queries}}}};
    const formula::Formula formula({"i = arange(30)[:, None]", "j = arange(150)",
                                    "length = lengths[:, None, None]", "qk = q @ transpose(k)",
                                    "scores = " + scores, "out = softmax(scores, -1) @ " + values,
                                    "lse = logsumexp(scores, -1)"});
    return {formula.graph(bindings), inputs_};
  }

  // `weights` is what they are rounded to before they multiply v.
  Tensors plainly(const Spelling& spelling, DType weights, DType stored) const {
    Tensors results = {{"out", Tensor({stored, {heads, queries, value_dim}})},
                       {"lse", Tensor({f32, {heads, queries}})}};
    for (int row = 0; row < heads * queries; ++row) {
      const auto [head, query] = std::div(row, queries);
      double total = 0;
      Numbers sums(value_dim);
      for (int key = 0; key < keys; ++key) {
        Pair pair{0, query, key, inputs_.at("bias").at(query * keys + key),
                  static_cast<int>(inputs_.at("lengths").integer(head))};
        for (int i = 0; i < dim; ++i) {
          pair.product +=
              inputs_.at("q").at(row * dim + i) * inputs_.at("k").at((head * keys + key) * dim + i);
        }
        const double weight = std::exp(spelling.score(pair));
        total += weight;
        for (int col = 0; col < value_dim; ++col) {
          sums[col] += round_to(weight, weights) * spelling.value_scale *
                       inputs_.at("v").at((head * keys + key) * value_dim + col);
        }
      }
      for (int col = 0; col < value_dim; ++col)
        results["out"].set(row * value_dim + col, sums[col] / total);
      results["lse"].set(row, std::log(total));
    }
    return results;
  }

  static Verdict verdict(formula::Evaluation& evaluation, const std::string& output,
                         const Tensor& got) {
    return compare(got, {}, [&](Expectation& expect) { evaluation.describe(output, expect); })
        .verdict;
  }

  void fill_key(int head, int key, double value) {
    for (int i = 0; i < dim; ++i) inputs_["k"].set((head * keys + key) * dim + i, value);
    for (int i = 0; i < value_dim; ++i)
      inputs_["v"].set((head * keys + key) * value_dim + i, value);
  }

  Tensors inputs_;
};

class EachSpelling : public Spelled, public testing::WithParamInterface<Spelling> {};

TEST_P(EachSpelling, HasTheValuesOfAPlainSoftmax) {
  formula::Evaluation evaluation = evaluate(GetParam().scores, GetParam().values);
  for (const auto& [output, wanted] : plainly(GetParam(), f64, f32)) {
    const std::vector<Estimate> found = estimates_of(evaluation, output);
    for (std::int64_t i = 0; i < wanted.size(); ++i) {
      ASSERT_NEAR(found[i].value, wanted.at(i), 1e-6) << output << " " << i;
      ASSERT_LT(found[i].error, 0.01) << output << " " << i;
    }
  }
}

TEST_P(EachSpelling, TakesWeightsInTheDtypeAndNoNarrower) {
  formula::Evaluation evaluation = evaluate(GetParam().scores, GetParam().values);
  const Tensors sound = plainly(GetParam(), f16, f16);
  EXPECT_EQ(verdict(evaluation, "out", sound.at("out")), Verdict::pass);
  EXPECT_EQ(verdict(evaluation, "lse", sound.at("lse")), Verdict::pass);
  EXPECT_EQ(verdict(evaluation, "out", plainly(GetParam(), bf16, f16).at("out")), Verdict::fail);
  const Tensor narrow({f16, {heads, queries}}, sound.at("lse").values());
  EXPECT_EQ(verdict(evaluation, "lse", Tensor({f32, {heads, queries}}, narrow.values())),
            Verdict::fail);
}

double plain(const Pair& p) { return p.product / 4; }
double causal(const Pair& p) { return hidden_unless(p.key <= p.query, plain(p)); }
double by_length(const Pair& p) { return hidden_unless(p.key < p.length, plain(p)); }

const std::vector<Spelling> spellings = {
    {"plain", "qk / sqrt(16)", plain},
    {"scaled_queries", "(q * 0.3) @ transpose(k)", [](const Pair& p) { return 0.3 * p.product; }},
    {"negative_scale", "where(j <= i, qk * -0.25, -inf)",
     [](const Pair& p) { return hidden_unless(p.key <= p.query, -plain(p)); }},
    {"mask_before_scale", "where(j > i, -inf, qk) * 0.25", causal},
    {"added_mask", "qk * 0.25 + where(j <= i, 0, -inf)", causal},
    {"finite_mask", "where(j <= i, qk * 0.25, -1e9)", causal},
    {"added_finite_mask", "qk * 0.25 + where(j <= i, 0, -3e38)", causal},
    {"lengths", "where(j < length, qk * 0.25, -inf)", by_length},
    {"window", "where((j <= 4 * i + 20) & (j > 4 * i - 9), qk * 0.25, -inf)",
     [](const Pair& p) {
       return hidden_unless(p.key <= 4 * p.query + 20 && p.key > 4 * p.query - 9, plain(p));
     }},
    {"gaps", "where(j < length, where(bias > 0, qk * 0.25, -inf), -inf)",
     [](const Pair& p) { return hidden_unless(p.bias > 0, by_length(p)); }},
    {"bias", "where(j < length, qk * 0.25 + bias, -inf)",
     [](const Pair& p) { return by_length(p) + p.bias; }},
    {"mask_under_bias", "where(j <= i, qk * 0.25, -inf) + bias",
     [](const Pair& p) { return causal(p) + p.bias; }},
    {"soft_cap", "3 * tanh(qk / 12)", [](const Pair& p) { return 3 * std::tanh(p.product / 12); }},
    {"dequantised", "q @ transpose(k * 0.7) / 4", [](const Pair& p) { return 0.7 * plain(p); },
     "(v * 1.3)", 1.3},
};

INSTANTIATE_TEST_SUITE_P(AttentionNode, EachSpelling, testing::ValuesIn(spellings),
                         [](const auto& each) { return each.param.name; });

TEST_F(Spelled, ScoresThatAreNoPlainProductGetNearlyTheSameBound) {
  formula::Evaluation product = evaluate("where(j <= i + 100, qk * 0.3, -inf)");
  formula::Evaluation other = evaluate("where(j <= i + 100, maximum(qk * 0.3, -1000), -inf)");
  for (const std::string output : {"out", "lse"}) {
    const std::vector<Estimate> wanted = estimates_of(product, output);
    const std::vector<Estimate> found = estimates_of(other, output);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      ASSERT_NEAR(found[i].error / wanted[i].error, 1, 0.05);
      ASSERT_NEAR((found[i].drift + found[i].noise) / (wanted[i].drift + wanted[i].noise), 1, 0.25);
    }
  }
}

TEST_F(Spelled, RoundedValuesPassOnlyIfTheFormulaRoundsThem) {
  for (std::int64_t i = 0; i < inputs_["v"].size(); ++i) inputs_["v"].set(i, 1);
  const Tensor rounded({f16, {heads, queries, value_dim}},
                       Numbers(heads * queries * value_dim, round_to(1.3, bf16)));
  formula::Evaluation allowed = evaluate("qk / 4", "cast(v * 1.3, bf16)");
  formula::Evaluation exact = evaluate("qk / 4", "(v * 1.3)");
  EXPECT_EQ(verdict(allowed, "out", rounded), Verdict::pass);
  EXPECT_EQ(verdict(exact, "out", rounded), Verdict::fail);
}

TEST_F(Spelled, NanPastALengthMustNotReachTheOutput) {
  const Tensors right = plainly({.score = by_length}, f16, f16);
  fill_key(0, 37, NAN);
  fill_key(1, 149, infinity);
  Tensor leaked({f16, {heads, queries, value_dim}}, right.at("out").values());
  leaked.set(5, NAN);
  for (const std::string scores : {"qk * 0.25", "maximum(qk * 0.25, -1000)"}) {
    for (const std::string values : {"v", "(v * 3 / 3)"}) {
      formula::Evaluation evaluation = evaluate("where(j < length, " + scores + ", -inf)", values);
      EXPECT_EQ(verdict(evaluation, "out", right.at("out")), Verdict::pass);
      EXPECT_EQ(verdict(evaluation, "out", leaked), Verdict::fail);
    }
  }
}

TEST_F(Spelled, NanBehindAMaskOfPositionsOrBeforeAWindowIsUnjudged) {
  fill_key(1, 100, NAN);
  for (const std::string seen : {"j <= i", "(j < length) & (j >= length - 8)"}) {
    formula::Evaluation evaluation = evaluate("where(" + seen + ", qk, -inf)");
    const std::vector<Estimate> found = estimates_of(evaluation, "out");
    EXPECT_FALSE(found.front().is_unjudged());
    EXPECT_TRUE(found.back().is_unjudged());
  }
}

TEST_F(Spelled, AQueryThatSeesNoKeyIsUnjudged) {
  formula::Evaluation evaluation = evaluate("where(j < i, qk, -inf)");
  for (const std::string output : {"out", "lse"}) {
    const std::vector<Estimate> found = estimates_of(evaluation, output);
    EXPECT_TRUE(found.front().is_unjudged());
    EXPECT_FALSE(found.back().is_unjudged());
  }
}

TEST(AttentionNode, ALongRowGetsTheBoundOfLongSums) {
  const Problem problem = generated(f16, "normal", "heads=1,kv_heads=1,q_len=1,kv_len=32768,dim=4");
  formula::Evaluation evaluation(graph_of(problem), problem.inputs);
  const auto reference = [&](Expectation& expect) { evaluation.describe("out", expect); };
  const Estimate first = estimates(problem).front();
  Tensor out(problem.output_type(), reference_values(problem));
  EXPECT_EQ(compare(out, {}, reference).verdict, Verdict::pass);
  out.set(0, first.value + first.error / 4);
  EXPECT_EQ(compare(out, {}, reference).verdict, Verdict::fail);
}

}  // namespace
}  // namespace halfcheck
