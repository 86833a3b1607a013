#pragma once

#include <functional>

#include "bounds/expectation.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// Runs an op's reference on inputs that are all of the problem's dtype, f64 or f32, or are indices.
// Nothing if it does not take that dtype.
using Evaluate = std::function<std::optional<Tensor>(const Problem&)>;

// Describes the output of an op whose formula is hidden in `evaluate`, with a bound that is
// estimated from how it responds. `roundings` counts those to the dtype that come before the last.
void expect_by_experiment(const Problem& problem, const Evaluate& evaluate, double roundings,
                          Expectation& expect);

}  // namespace halfcheck
