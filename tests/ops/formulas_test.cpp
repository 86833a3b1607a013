#include <gmock/gmock.h>

#include <set>

#include "formula/evaluation.hpp"
#include "formula/simulation.hpp"
#include "judge/comparison.hpp"
#include "judge/element_rule.hpp"
#include "ops/assess.hpp"
#include "ops/case_graph.hpp"
#include "ops/case_list.hpp"
#include "selftest/variant.hpp"

namespace halfcheck {
namespace {

// An op's hand-written reference shares no code with its formula's graph.
class StatedFormula : public testing::TestWithParam<std::string> {
 protected:
  // For each pattern, set of attributes and set of optional inputs, the largest small case.
  static std::vector<Case> small_cases(const Op& op, DType dtype) {
    std::map<std::string, Case> by_settings;
    for (const Case& recipe : standard_cases(op, dtype, Size::standard, 1)) {
      if (recipe.byte_count() > 1 << 13) continue;
      Case settings = recipe;
      for (const Dimension& dimension : op.dimensions)
        settings.set(dimension.name, std::int64_t{1});
      const std::string key =
          settings.id() + (recipe.output_type().element_count() == 0 ? "0" : "");
      Case& kept = by_settings.try_emplace(key, recipe).first->second;
      if (recipe.byte_count() > kept.byte_count()) kept = recipe;
    }
    std::vector<Case> cases;
    cases.reserve(by_settings.size());
    for (const auto& [key, recipe] : by_settings) cases.push_back(recipe);
    return cases;
  }

  static std::vector<DType> dtypes_of(const Op& op) {
    const std::set<DType> ends = {op.dtypes.front(), op.dtypes.at(op.dtypes.size() / 2),
                                  op.dtypes.back()};
    return {ends.begin(), ends.end()};
  }

  static Collected by_hand(const Problem& problem) {
    return collect(problem.output_type().element_count(), {},
                   [&](Expectation& expect) { problem.op->reference(problem, expect); });
  }
};

TEST_P(StatedFormula, GivesTheValuesOfTheReference) {
  const Op& op = find_op(GetParam());
  std::int64_t compared = 0;
  for (const DType dtype : dtypes_of(op)) {
    for (const Case& recipe : small_cases(op, dtype)) {
      const Problem problem = generate(recipe, 1);
      const Collected expected = by_hand(problem);
      formula::Evaluation evaluation(graph_of(problem), problem.inputs);
      const Collected found = collect(std::ssize(expected.estimates), {}, [&](Expectation& expect) {
        evaluation.describe(op.main_output().name, expect);
      });
      const DType stored = problem.output_type().dtype;
      for (std::size_t i = 0; i < found.estimates.size(); ++i) {
        const Estimate& wanted = expected.estimates[i];
        if (wanted.is_unjudged() || found.estimates[i].is_unjudged()) continue;
        ++compared;
        const double value = found.estimates[i].value;
        // Two f64 results differ by far less than an f32 kernel may.
        const double slack = 0x1p-16 * wanted.error + 0x1p-40 * std::abs(wanted.value);
        // A rule such as saturation is the formula's to apply, but the judge's for a reference.
        const bool is_stored_alike =
            expected.exact_rule &&
            round_to(value, stored) ==
                round_to(wanted.value, format_of(stored), *expected.exact_rule);
        ASSERT_TRUE(value == wanted.value || (std::isnan(value) && std::isnan(wanted.value)) ||
                    (std::isfinite(slack) && std::abs(value - wanted.value) <= slack) ||
                    is_stored_alike)
            << recipe.id() << ", element " << i << ": " << value << " for " << wanted.value;
      }
    }
  }
  EXPECT_GT(compared, 100);
}

TEST_P(StatedFormula, SimulatesAKernelThatTheReferenceAccepts) {
  const Op& op = find_op(GetParam());
  std::int64_t judged = 0;
  for (const DType dtype : dtypes_of(op)) {
    for (const Case& recipe : small_cases(op, dtype)) {
      const Problem problem = generate(recipe, 1);
      const formula::Graph graph = graph_of(problem);
      const formula::GraphOutput& output = graph.output(op.main_output().name);
      const Collected expected = by_hand(problem);
      const formula::Simulation sound(graph, problem.inputs, formula::Roundings::skipped,
                                      1LL << 40);
      const auto values = sound.values(output.node, 0, std::ssize(expected.estimates));
      const DType stored = is_float(output.type.dtype) ? output.type.dtype : DType::f32;
      const ElementRule rule(format_of(stored), {}, expected.exact_rule);
      for (std::size_t i = 0; i < values->size(); ++i) {
        const Estimate& wanted = expected.estimates[i];
        if (!rule.judges(wanted)) continue;
        ++judged;
        ASSERT_TRUE(rule.accepts(wanted, round_to((*values)[i], stored)))
            << recipe.id() << ", element " << i << ": " << (*values)[i] << " for " << wanted.value;
      }
    }
  }
  EXPECT_GT(judged, 100);
}

// So a user who declares the same formula gets no false alarm.
TEST_P(StatedFormula, AloneAcceptsEachSoundVariant) {
  const Op& op = find_op(GetParam());
  Op declared = op;
  declared.reference = nullptr;
  const auto listed = std::ranges::find(all_variants(), &op, &OpVariants::op);
  const DType dtype = op.supports(DType::bf16) ? DType::bf16 : op.dtypes.front();
  int passed = 0;
  for (const Case& recipe : small_cases(op, dtype)) {
    const Problem problem = generate(recipe, 1);
    Problem by_formula = problem;
    by_formula.op = &declared;
    for (const Variant& variant : listed->variants) {
      if (!variant.is_sound() || !variant.applies_to(dtype) || !variant.acts_in(recipe)) continue;
      // These two rearrange more than a formula allows, and so need a reference.
      if (variant.name.starts_with("factors scaled first") ||
          (op.name == "swiglu" && variant.name.starts_with("product first")))
        continue;
      const Judgement judgement = assess(by_formula, variant.routine(problem, true), {});
      ASSERT_NE(judgement.verdict, Verdict::fail)
          << variant.name << ", " << recipe.id() << ": " << judgement.reason;
      passed += judgement.verdict == Verdict::pass ? 1 : 0;
    }
  }
  EXPECT_GT(passed, 0);
}

std::vector<std::string> ops_with_references() {
  std::vector<std::string> names;
  for (const Op& op : all_ops()) {
    if (op.reference && op.formula) names.push_back(op.name);
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(Ops, StatedFormula, testing::ValuesIn(ops_with_references()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace halfcheck
