#pragma once

#include "formula/graph.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// The op's formula for this case, with all its outputs. Folded dimensions are one axis, whatever
// shape a stored tensor has. Throws InputError for a mistake in the formula.
formula::Graph graph_of(const Case& recipe);

}  // namespace halfcheck
