#pragma once

#include "ops/common/sum_cases.hpp"

// Inputs and cases for the ops that add up the rows of x[rows,cols].
namespace halfcheck {

// A few terms must be about cols^spike_power for the op's result to be near 1.
std::vector<Pattern> reduction_patterns(double spike_power);

std::string row_sum_settings(const SumCase& sum);

void add_row_sum_cases(CaseList& list);
void add_norm_cases(CaseList& list);
void add_variance_cases(CaseList& list);

}  // namespace halfcheck
