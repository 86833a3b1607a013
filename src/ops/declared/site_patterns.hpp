#pragma once

#include "formula/dependence.hpp"
#include "ops/declared/distribution.hpp"

// Patterns that are aimed at a formula's sums, variances, softmaxes, maxima and casts. Each changes
// inputs that already hold their usual values.
namespace halfcheck {

// A case's first few sites of one use. Among sums, those whose totals show best come first.
std::vector<formula::Site> sites_of(const Case& recipe, const formula::Graph& graph,
                                    const Distributions& declared, formula::Use use);

// The kinds of pattern that can be judged at a site, such as "cancelling" or "masked".
std::vector<std::string_view> kinds_for(const formula::Site& site);
// "cancelling" for the first sum, "cancelling_2" for the second, "logits_masked".
std::string pattern_name(formula::Use use, std::size_t which, std::string_view kind);

// All that fit this case's graph. They find their sites again in each case that they fill.
std::vector<Pattern> site_patterns(const Case& recipe, const Distributions& declared);

inline constexpr std::string_view unread_pattern = "unread_nan";
inline constexpr std::string_view all_values_prefix = "all_values_";

}  // namespace halfcheck
