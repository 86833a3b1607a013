#pragma once

#include "results/results.hpp"

namespace halfcheck {

// Adds an obstacle for each demand that no judged case meets, and for each result with too few of
// its cases judged. A shard answers only for what it holds.
void note_unmet(const std::vector<Demand>& demands, Report& report);

// Removes those obstacles again.
void forget_unmet(Report& report);

}  // namespace halfcheck
