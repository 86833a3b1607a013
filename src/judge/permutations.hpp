#pragma once

#include "judge/judgement.hpp"

namespace halfcheck {

// Whether the rows of a [count, n] tensor are independent, uniformly random permutations.
Judgement judge_permutations(const Tensor& rows);

}  // namespace halfcheck
