#include <gmock/gmock.h>

#include <numeric>

#include "formula/harness.hpp"

namespace halfcheck::formula {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;
using enum DType;

const Tensors inputs = {{"x", tensor(f32, {2, 3}, {1, 2, 3, 4, 5, 6})},
                        {"w", vector_of(f32, {10, 20})},
                        {"i", vector_of(i32, {2, -1, 0})}};

std::string mistake(const Lines& lines) {
  try {
    graph_for(lines, inputs, {{"out", Tensor({f32, {2, 3}})}});
  } catch (const InputError& error) {
    return error.what();
  }
  return "no mistake";
}

// The expected values are Python's and NumPy's.
TEST(Language, ExpressionsMeanWhatTheyDoInNumPy) {
  struct Example {
    std::string expression;
    Shape shape;
    std::vector<double> values;
  };
  for (const auto& [expression, shape, expected] : std::vector<Example>{
           {"-2 ** 2 + 7 // -2 + -7 % 3 * 2 ** -1", {}, {-7}},
           {"2 ** 3 ** 2 if not 1 > 2 and 3 else 0", {}, {512}},
           {"x[:, ::-2]", {2, 2}, {3, 1, 6, 4}},
           {"x.T[1:, None]", {2, 1, 2}, {2, 5, 3, 6}},
           {"x[..., i]", {2, 3}, {3, 3, 1, 6, 6, 4}},
           {"x[arange(2), i[:2]]", {2}, {3, 6}},
           {"reshape(x.T, -1)[1:5]", {4}, {4, 2, 5, 3}},
           {"w @ x", {3}, {90, 120, 150}},
           {"sum(x, 0) + sum(x)", {3}, {26, 28, 30}},
           {"cumsum(x, 0)", {2, 3}, {1, 2, 3, 5, 7, 9}},
           {"var(x, 1, correction=1)", {2}, {1, 1}},
           {"cat([x[:, 1:], -x[:, :1]], dim=-1)", {2, 3}, {2, 3, -1, 5, 6, -4}},
           {"repeat_interleave(w, 2, 0)", {4}, {10, 10, 20, 20}},
           {"index_add(x, 1, i, 10 * x)", {2, 3}, {31, 2, 13, 64, 5, 46}},
           {"index_copy(x, 1, i, -x)", {2, 3}, {-3, 2, -1, -6, 5, -4}},
           {"topk(-x, 2, 1).indices + argmax(x, 1)", {2, 2}, {2, 3, 2, 3}},
           {"where((x > 2) & ~(x == 5), round(x / 2), i % 3)", {2, 3}, {2, 2, 2, 2, 2, 3}},
           {"finfo(e4m3).max + iinfo(i8).min", {}, {320}}}) {
    std::vector<double> values;
    for (const Estimate& each : estimates_of({"out = " + expression}, inputs, shape))
      values.push_back(each.value);
    EXPECT_THAT(values, ElementsAreArray(expected)) << expression;
  }
}

TEST(Language, AMistakeGivesItsPlaceAndTheShapes) {
  EXPECT_EQ(mistake({"y = x", "out = y * w"}),
            "formula line 2, column 9: shapes [2, 3] and [2] do not broadcast\n"
            "  out = y * w\n"
            "          ^");
  for (const auto& [line, message] : std::vector<std::pair<std::string, std::string>>{
           {"out = x @ x", "column 9: shapes [2, 3] and [2, 3] do not multiply"},
           {"out = sum(x, 1)", "column 1: out has shape [2, 1], but is declared as [2, 3]"},
           {"out = sum(x, 2)", "column 7: shape [2, 3] has no axis 2"},
           {"out = reshape(x, 4, -1)", "cannot be reshaped to [4, -1]"},
           {"out = x if 1 else sqr(x)", "column 19: unknown function 'sqr'; did you mean 'sqrt'?"},
           {"out = x if 1 else y", "column 19: unknown name 'y'"},
           {"out = x if x > 0 else 0", "tensors take where"},
           {"out = x[x]", "must hold integers"},
           {"out = (x", "column 9: expected ')'"},
           {"out = x ^ 2", "a power is written **"},
           {"out = 0 < x < 1", "do not chain"},
           {"out = max(x, 0)", "amax(x, axis)"},
           {"out = softmax(x)", "axis is missing"},
           {"out = 1e999", "is not a number"},
           {"y = x", "no line of the formula gives the output 'out'"},
           {"out = " + std::string(2000, '(') + "x", "the limit is 200"},
           {"out = x" + std::string(5000, ' '), "the limit is 4096 characters"}}) {
    EXPECT_THAT(mistake({line}), HasSubstr(message));
  }
}

TEST(Language, ASpelledOutNodeIsRecognised) {
  const auto kinds = [](const Lines& lines) {
    std::vector<Kind> all;
    for (const Node& node : graph_for(lines, inputs, {{"out", Tensor({f32, {2, 3}})}}).nodes)
      all.push_back(node.kind);
    return all;
  };
  const auto spelled = [](const std::string& last) -> Lines {
    return {"m = amax(x, -1)",        "e = exp(x - m)",         "s = sum(e, -1)",
            "d = x - sum(x, -1) / 3", "v = expand(x[0], 3, 3)", "out = " + last};
  };
  for (const auto& [spelling, node] : std::vector<std::pair<std::string, std::string>>{
           {"e / s", "softmax(x, -1)"},
           {"(1 / s) * e", "softmax(x, -1)"},
           {"x - m - log(s)", "log_softmax(x, -1)"},
           {"(log(s) + m) * x", "logsumexp(x, -1) * x"},
           {"mean(d ** 2, -1) * x", "var(x, -1) * x"},
           {"cast(e, dtype) @ v / s", "softmax(x, -1) @ v"},
           {"x / (1 + exp(-x))", "silu(x)"}}) {
    EXPECT_THAT(kinds(spelled(spelling)), testing::UnorderedElementsAreArray(kinds(spelled(node))))
        << spelling;
  }
  EXPECT_THAT(kinds(spelled("e / sum(e, 0)")), testing::Not(testing::Contains(Kind::softmax)));
}

TEST(Language, AChainOfMovesTakesLinearTime) {
  Lines lines = {"y = x"};
  lines.insert(lines.end(), 40, "y = maximum(y, flip(y, 1))");
  lines.emplace_back("out = y");
  EXPECT_EQ(estimates_of(lines, inputs, {2, 3}).front().value, 3);
}

}  // namespace
}  // namespace halfcheck::formula
