#pragma once

#include "bounds/contract.hpp"
#include "judge/judgement.hpp"

namespace halfcheck {

// How far `got` is from `want`, in ULP of `got`'s dtype. With no tolerance only a misplaced NaN or
// infinity fails. Integers and truth values must be equal. Throws InputError if `got` is f64.
Judgement judge_difference(const Tensor& got, const Tensor& want, const Tolerance& tolerance);

}  // namespace halfcheck
