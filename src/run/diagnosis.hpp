#pragma once

#include "judge/contract.hpp"
#include "judge/judgement.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// Looks for the cause of a wrong output, by probing the subject at the same shape and attributes.
// The judgement stays as it is unless there is evidence.
void diagnose(const Problem& problem, const Tensor& out, Subject& subject, const Contract& contract,
              std::uint64_t seed, Judgement& judgement);

// The smallest case that a bounded search finds to fail too, by lowering one dimension at a time.
Case shrink(Case failing, Subject& subject, const Contract& contract, std::uint64_t seed);

}  // namespace halfcheck
