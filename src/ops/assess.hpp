#pragma once

#include "judge/comparison.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// Judges what a subject gave for a problem.
Judgement assess(const Problem& problem, const Tensor& out, const Contract& contract,
                 ZerosFail zeros = ZerosFail::somewhere);

// The reference's value and bound for each element of a small output.
std::vector<Estimate> estimates(const Problem& problem, const Contract& contract = {});

// For reports. It labels a bound that is only an estimate.
std::string describe_contract(const Op& op, const Contract& contract);

}  // namespace halfcheck
