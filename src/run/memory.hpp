#pragma once

#include <optional>
#include <string>

#include "ops/case.hpp"

namespace halfcheck {

// What a case holds at its peak.
double memory_estimate(const Case& recipe);

// A sentence with the estimate, if this process cannot have that much.
std::optional<std::string> too_big_for_memory(const Case& recipe);

}  // namespace halfcheck
