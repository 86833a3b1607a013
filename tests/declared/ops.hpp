#pragma once

#include "ops/case_list.hpp"
#include "ops/declared/derived_cases.hpp"

namespace halfcheck {

using ValuesKind = Distribution::Kind;

inline const std::vector<std::string> matrix = {"rows", "cols"};

// An op over rows, cols and n, with one output.
inline Op formula_op(std::vector<Operand> inputs, std::vector<std::string> out,
                     std::vector<std::string> lines, const CaseHints& hints = {},
                     std::vector<Attribute> attributes = {}) {
  return with_derived_cases({.name = "own",
                             .dimensions = {{"rows", 6}, {"cols", 8}, {"n", 4}},
                             .inputs = std::move(inputs),
                             .attributes = std::move(attributes),
                             .outputs = {{"out", std::move(out)}},
                             .formula = formula::Formula(std::move(lines))},
                            hints);
}

inline Problem problem_of(const Op& op, const std::string& pattern, std::string_view settings = "",
                          std::uint64_t seed = 1) {
  Case recipe(op, DType::f16, pattern);
  recipe.apply(settings);
  return generate(recipe, seed);
}

}  // namespace halfcheck
