#pragma once

#include "report/results.hpp"

namespace halfcheck {

// Adds an obstacle for each demand that no result with a judged case meets. A shard answers only
// for the results that it holds.
void note_unmet(const std::vector<Demand>& demands, Report& report);

// Removes those obstacles again.
void forget_unmet(Report& report);

}  // namespace halfcheck
