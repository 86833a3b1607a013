#pragma once

#include "bounds/addends.hpp"
#include "ops/case.hpp"

namespace halfcheck::attention {

// The terms p v of one output element. `epsilon` is the accumulator's.
Addends output_addends(const Problem& problem, std::int64_t index, double epsilon);

}  // namespace halfcheck::attention
