#pragma once

#include "ops/assess.hpp"

// Causes that one stored output can show, with no way to run the kernel again.
namespace halfcheck {

// The narrow type whose accumulator explains `out`, if the dtype's own or f16 or bf16 does.
std::optional<DType> explaining_accumulator(const Problem& problem, const Tensor& out,
                                            const Contract& contract);

// Names the cause of a failure whose cause is unknown, if a hypothesis explains every element.
void explain_failure(const Problem& problem, const Tensor& out, const Contract& contract,
                     Judgement& judgement);

}  // namespace halfcheck
