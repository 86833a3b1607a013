#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formula/sites.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// What an op's formula says of how one output of a case is computed. Diagnosis knows an op by this
// alone. An op without a formula has no nodes and no sums.
struct Anatomy {
  Anatomy(Case of_case, std::string of_output);

  Case recipe;
  std::string output;
  formula::Graph graph;
  formula::NodeId result = 0;
  std::vector<formula::NodeId> nodes;  // Those that the output is computed from.
  std::vector<formula::SumSite> sums;

  bool is_known() const { return !nodes.empty(); }
  bool has(formula::Kind kind) const;
  bool adds_terms() const;
  // The first sum whose terms cannot cancel, as in a norm or a softmax. Attention's does not count,
  // since its sum of values does cancel.
  std::optional<formula::SumSite> normaliser() const;
  // Whether a matrix product has a factor that is no input.
  bool has_computed_factor() const;

  // The same output of the case with another extent or attribute.
  Anatomy with(std::string_view name, const Value& value) const;
  // The dimension that sets a site's length, and the longest that sets only its count.
  std::optional<std::string> length_dimension(const formula::SumSite& site) const;
  std::optional<std::string> count_dimension(const formula::SumSite& site) const;

  // "`rstd`" for a line's value, or else the step's place in the formula.
  std::string name_of_step(formula::NodeId node) const;
};

}  // namespace halfcheck
