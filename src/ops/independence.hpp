#pragma once

#include <optional>

#include "ops/case.hpp"

// Along which dimensions a formula's inputs can repeat, so that a small tile's reference judges the
// whole case.
namespace halfcheck {

struct Repetition {
  // For a table whose rows do not show in the output: the input that picks them.
  std::optional<std::string> index;
  std::int64_t least_period;
};

// Nothing, unless the formula treats each slice along the dimension alike and apart from the
// others. Outputs that sum over the slices do not count, but the main one must not.
std::optional<Repetition> repetition_along(const Case& recipe, const std::string& dimension);

// Each index moves to the last row that repeats its own. A negative one stays.
Tensor into_last_period(const Tensor& indices, std::int64_t period, std::int64_t rows);

}  // namespace halfcheck
