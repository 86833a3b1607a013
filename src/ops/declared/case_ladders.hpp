#pragma once

#include "ops/case_list.hpp"
#include "ops/declared/derived_cases.hpp"

namespace halfcheck {

// The typical case, and then one for each flag, choice, optional input and option that the op takes
// at its typical shape.
std::vector<Case> variations(const Op& op, DType dtype, const CaseHints& hints);

// Runs `general` patterns at a few shapes, and those aimed at a site along that site's length.
void list_derived_cases(CaseList& list, const CaseHints& hints,
                        const std::vector<std::string>& general);

}  // namespace halfcheck
