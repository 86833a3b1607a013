#pragma once

#include "ops/case_list.hpp"

namespace halfcheck {

// The cases of `--size full` in which a tensor has over 2^31 or 2^32 elements. Derived cases have
// their own.
void add_far_cases(const Op& op, CaseList& list);

}  // namespace halfcheck
