#pragma once

#include <vector>

#include "ops/declared/derived_cases.hpp"

namespace halfcheck {

// Gives a declared op its patterns and cases. An input that is not in `usual` may hold any value,
// so it also gets the values that commonly break reduced-precision kernels.
void add_own_cases(Op& op, const Distributions& usual,
                   const std::vector<NamedDistributions>& declared);

}  // namespace halfcheck
