#pragma once

#include "bounds/expectation.hpp"
#include "judge/element_rule.hpp"

namespace halfcheck {

// Most elements are finite and plainly allowed. This measures those in bulk, and marks each of the
// rest with a negative number in `ulps`, for ElementRule to decide. Returns whether there are any.
bool screen(const Batch& batch, const BatchValues& gots, const ElementRule& rule, Errors& errors,
            Histogram& histogram, BatchValues& ulps);

}  // namespace halfcheck
