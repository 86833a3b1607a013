#pragma once

#include "results/results.hpp"

namespace halfcheck {

// A stored tensor has no other case to cover for it, so each inconclusive one is exit 4.
void note_inconclusive_cases(Report& report);

}  // namespace halfcheck
