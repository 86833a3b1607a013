#pragma once

#include "ops/case_list.hpp"

namespace halfcheck {

// The cases of `--size full` in which a tensor has over 2^31 or 2^32 elements. A declared op has
// none.
void add_far_cases(const Op& op, CaseList& list);

}  // namespace halfcheck
