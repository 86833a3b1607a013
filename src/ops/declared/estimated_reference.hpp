#pragma once

#include "ops/declared/experiments.hpp"

namespace halfcheck {

// Describes the outputs of an op whose formula is hidden in `evaluate`, with bounds that are
// estimated from how it responds. `roundings` counts those to the dtype that come before the last.
// The problem must outlive the result.
DescribeOutput describe_by_experiment(const Problem& problem, Evaluate evaluate, double roundings);

}  // namespace halfcheck
