#include "selftest/assert_close.hpp"

#include "judge/comparison.hpp"
#include "ops/case_list.hpp"
#include "ops/input_builder.hpp"
#include "ops/references.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// The case's pattern supplies valid indices, and every value is then drawn anew.
Problem with_normal_values(const Case& recipe, std::uint64_t seed) {
  const Problem patterned = generate(recipe, seed);
  Problem problem{recipe, {}};
  InputBuilder in(problem, seed);
  for (const auto& [name, input] : patterned.inputs) {
    if (is_float(input.dtype())) {
      in.fill(name, normal_cell);
    } else {
      in.tensor(name) = input;
    }
  }
  return problem;
}

}  // namespace

Case AssertClose::typical(const Case& like) {
  const Op& op = *like.op;
  Case plain(op, like.dtype, standard_cases(op, like.dtype, Size::smoke, 0).at(0).pattern);
  Case recipe = like;
  recipe.pattern = plain.pattern;
  recipe.offset_pointers = false;
  for (const Dimension& dimension : op.dimensions) recipe.set(dimension.name, dimension.typical);
  try {
    recipe.validate();
  } catch (const InputError&) {
    return plain;  // Its attributes need another shape.
  }
  return recipe;
}

AssertClose::AssertClose(const Case& like, std::uint64_t seed)
    : problem_(with_normal_values(typical(like), seed)) {}

const std::vector<Estimate>& AssertClose::wanted(const std::string& output) {
  if (const auto known = wanted_.find(output); known != wanted_.end()) return known->second;
  const TensorType type = problem_.output_type(output);
  References references(problem_);
  Collected reference = collect(type.element_count(), {},
                                [&](Expectation& expect) { references.describe(output, expect); });
  const FloatFormat* format = info(type.dtype).format;
  const RoundingRule rule = reference.exact_rule.value_or(RoundingRule{});
  for (Estimate& x : reference.estimates)
    x.value = format != nullptr ? round_to(x.value, *format, rule) : round_to(x.value, type.dtype);
  return wanted_[output] = std::move(reference.estimates);
}

bool AssertClose::passes(const Variant& variant) {
  return std::ranges::all_of(VariantSubject(variant).run(problem_, 0), [&](const auto& named) {
    const Tensor& out = named.second;
    return std::ranges::equal(out.values(), wanted(named.first),
                              [&](double got, const Estimate& want) {
                                return want.is_unjudged() || is_close(got, want.value, out.dtype());
                              });
  });
}

bool is_close(double got, double want, DType dtype) {
  if (got == want || (std::isnan(got) && std::isnan(want))) return true;
  const double rtol = dtype == DType::f32    ? 1.3e-6
                      : dtype == DType::f16  ? 1e-3
                      : dtype == DType::bf16 ? 1.6e-2
                                             : 0;
  return rtol > 0 && std::isfinite(want) && std::abs(got - want) <= 1e-5 + rtol * std::abs(want);
}

}  // namespace halfcheck
