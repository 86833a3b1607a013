#include "inputs/values.hpp"
#include "judge/functions.hpp"
#include "ops/common/elementwise.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

using Formula = Estimate (*)(const Estimate& x);

void reference(const Problem& problem, Expectation& expect, Formula formula) {
  const Tensor& x = problem.input("x");
  expect_each(x, x, expect, [&](double value, double) { return formula(exact(value)); });
}

Op unary(std::string name, std::string baseline, Formula formula) {
  return {
      .name = name,
      .meaning = name + " of each element.",
      .baseline = std::move(baseline),
      .dimensions = {{"n", 4096}},
      .inputs = {{"x", {"*n"}}},
      .output = {"out", {"*n"}},
      .patterns = {{"every_value", [](InputBuilder& in) { fill_every_value(in, "x"); }},
                   {"normal",
                    [](InputBuilder& in) {
                      in.fill("x", [](const Cell& cell) { return 3 * normal_cell(cell); });
                    }}},
      .cases =
          [](CaseList& list) {
            list.smoke("every_value", "n={}", code_count(list.format()));
            add_length_cases(list, "normal");
          },
      .reference = [=](const Problem& problem,
                       Expectation& expect) { reference(problem, expect, formula); },
  };
}

}  // namespace

std::vector<Op> unary_ops() { return {unary("sigmoid", "1 / (1 + exp(-x)) in f32.", sigmoid)}; }

}  // namespace halfcheck
