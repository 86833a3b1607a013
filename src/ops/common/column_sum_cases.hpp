#pragma once

#include "ops/op.hpp"

namespace halfcheck {

// Gives a norm's backward op the patterns and cases that try its sums over rows, which are the
// gradients of its weight and bias.
Op with_column_sum_cases(Op op);

}  // namespace halfcheck
