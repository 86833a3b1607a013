#pragma once

#include "ops/case.hpp"

// The size of a case's work, read from its op's formula. An op with none has no sums or products
// that are known, and reads all of its inputs.
namespace halfcheck {

// The extent that the op sums or scans along, or 0 if there is none.
std::int64_t summed_length(const Case& recipe);

// Those of a matrix product or attention; 0 for an op that memory limits.
double multiply_adds(const Case& recipe);

// The least that must be read and written: each element that bears on an output, once.
double bytes_touched(const Problem& problem);

}  // namespace halfcheck
