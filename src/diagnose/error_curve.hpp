#pragma once

#include "bounds/contract.hpp"
#include "ops/case.hpp"
#include "results/results.hpp"

namespace halfcheck {

// The largest ULP error in each binade of the input, in rising order. Empty unless the case is a
// unary op's sweep of every value.
std::vector<CurvePoint> error_by_input(const Problem& problem, const Tensors& results,
                                       const Contract& contract);

}  // namespace halfcheck
