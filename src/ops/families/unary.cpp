#include "bounds/activations.hpp"
#include "bounds/functions.hpp"
#include "inputs/values.hpp"
#include "ops/common/elementwise.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

using Formula = Estimate (*)(double x, const Contract&);

void reference(const Problem& problem, Expectation& expect, Formula formula) {
  const Tensor& x = problem.input("x");
  const ElementFunction function(x,
                                 [&](double value) { return formula(value, expect.contract()); });
  expect_batches(x.size(), expect, [&](std::int64_t first, int count, Results& results) {
    BatchValues values;
    BatchValues errors;
    function.read(first, count, values, errors);
    push_vectorised(results, count, [&](std::int64_t i) { return Estimate{values[i], errors[i]}; });
  });
}

// Positive, for functions of positive numbers.
void fill_positive(InputBuilder& in) {
  in.fill("x", [](const Cell& cell) { return 0.0625 + 3 * std::abs(normal_cell(cell)); });
}

void add_cases(CaseList& list, std::string_view ordinary, std::string_view settings = "") {
  list.smoke("every_value", "n={},{}", code_count(list.format()), settings);
  list.standard("every_value", "n={},offset=1,{}", code_count(list.format()) + 1, settings);
  add_length_cases(list, ordinary, settings);
}

Op unary(const std::string& name, std::string meaning, std::string baseline, Formula formula,
         std::string_view ordinary = "normal") {
  return {
      .name = name,
      .meaning = std::move(meaning),
      .baseline = std::move(baseline),
      .dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2},
      .dimensions = {{"n", 4096}},
      .inputs = {{"x", {"*n"}}},
      .outputs = {{"out", {"*n"}}},
      .patterns = {{"every_value", [](InputBuilder& in) { fill_every_value(in, "x"); }},
                   {"normal",
                    [](InputBuilder& in) {
                      in.fill("x", [](const Cell& cell) { return 3 * normal_cell(cell); });
                    }},
                   {"positive", fill_positive},
                   extremes_pattern("x")},
      .cases = [=](CaseList& list) { add_cases(list, ordinary); },
      .reference = [=](const Problem& problem,
                       Expectation& expect) { reference(problem, expect, formula); },
      .formula = formula::Formula({"out = " + name + "(x)"}),
  };
}

template <Estimate (*Function)(const Estimate&)>
Estimate of_exact(double x, const Contract&) {
  return Function(exact(x));
}

Op gelu() {
  Op op = unary("gelu",
                "x times the normal distribution function of x. With approximate=tanh, that is "
                "(1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2.",
                "x * (1 + erf(x / sqrt(2))) / 2 in f32, or the same with tanh. That sum's "
                "cancellation in the negative tail is excused.",
                nullptr);
  op.attributes = {{"approximate", Attribute::Kind::choice, std::string("none"), {"none", "tanh"}}};
  op.cases = [](CaseList& list) {
    add_cases(list, "normal");
    add_cases(list, "normal", "approximate=tanh");
  };
  op.formula = formula::Formula({"out = gelu_tanh(x) if approximate == 'tanh' else gelu(x)"});
  op.reference = [](const Problem& problem, Expectation& expect) {
    if (problem.choice("approximate") == "tanh") return reference(problem, expect, gelu_by_tanh);
    reference(problem, expect, [](double x, const Contract&) { return gelu_by_erf(x); });
  };
  return op;
}

}  // namespace

std::vector<Op> unary_ops() {
  return {
      unary("sigmoid", "1 / (1 + e^-x) for each element.", "1 / (1 + exp(-x)) in f32.",
            [](double x, const Contract& contract) { return logistic(exact(x), contract); }),
      unary("exp", "e^x for each element.", "__expf, whose error grows with |x|.", of_exact<exp>),
      unary("log", "The natural logarithm of each element.",
            "__logf, whose error near 1 is absolute.", of_exact<log>, "positive"),
      unary("tanh", "The hyperbolic tangent of each element.",
            "tanhf, to relative accuracy. tanh.approx must be declared.",
            [](double x, const Contract& contract) { return tanh(exact(x), contract); }),
      unary("erf", "The error function of each element.", "erff, to relative accuracy.",
            of_exact<erf>),
      unary("sqrt", "The square root of each element.", "An approximate root in f32.",
            of_exact<sqrt>, "positive"),
      unary("rsqrt", "1 / sqrt(x) for each element.",
            "rsqrtf, or the reciprocal of an approximate root, in f32.", of_exact<rsqrt>,
            "positive"),
      unary("silu", "x * sigmoid(x) for each element.", "x * (1 / (1 + exp(-x))) in f32.", silu),
      unary("softplus", "log(1 + e^x) for each element.",
            "max(x, 0) + log1p(exp(-|x|)) in f32. Above 0, log(1 + exp(x)) is as good until it "
            "overflows, and past 20 so is x.",
            [](double x, const Contract&) { return softplus(x); }),
      gelu(),
  };
}

}  // namespace halfcheck
