#pragma once

#include "judge/comparison.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// Judges what a subject gave for a problem. It is no pass if a required output is missing.
Judgement assess(const Problem& problem, const Tensors& results, const Contract& contract,
                 ZerosFail zeros = ZerosFail::somewhere);

// Judges just one of the results. The others matter only if it is made from them.
Judgement assess_output(const Problem& problem, const Tensors& results, std::string_view output,
                        const Contract& contract, ZerosFail zeros = ZerosFail::somewhere);

// Judges just the main output.
Judgement assess(const Problem& problem, const Tensor& out, const Contract& contract,
                 ZerosFail zeros = ZerosFail::somewhere);

// One judgement for a case, from one for each output, with the main output's first. A further
// output that is inconclusive leaves a pass standing, as other cases may decide it.
Judgement combined(const std::vector<Judgement>& each);

// The reference's value and bound for each element of a small output, by default the main one.
std::vector<Estimate> estimates(const Problem& problem, const Contract& contract = {},
                                std::string_view output = {});

// For reports. It labels a bound that is only an estimate.
std::string describe_contract(const Op& op, const Contract& contract);

}  // namespace halfcheck
