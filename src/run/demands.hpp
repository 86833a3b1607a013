#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/results.hpp"
#include "spec/selection.hpp"

namespace halfcheck {

// Something that the user named, so that leaving it unjudged is no success.
struct Demand {
  std::string op;                  // Empty for any.
  std::string dtype;               // Empty for any.
  std::optional<std::size_t> row;  // Where only this result can meet it.
};

// Each op and dtype that a flag names, and each pair of them.
std::vector<Demand> named_by_flags(const Selection& selection);

// Adds an obstacle for each demand that no result with a judged case meets.
void note_unmet(const std::vector<Demand>& demands, Report& report);

}  // namespace halfcheck
