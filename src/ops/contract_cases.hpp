#pragma once

#include <vector>

#include "bounds/contract.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// The standard cases are exact in f32, and under a looser contract many of them cannot fail. This
// adds cases of the same shapes and attributes that can, and nothing under the default contract.
std::vector<Case> with_contract_cases(std::vector<Case> standard, const Contract& contract);

}  // namespace halfcheck
