#pragma once

#include <optional>
#include <string>

#include "subjects/subject.hpp"

namespace halfcheck {

// What a case holds at its peak.
double memory_estimate(const Case& recipe);

// A sentence with the estimate, if this process cannot have that much.
std::optional<std::string> too_big_for_memory(const Case& recipe);

// The same, where the subject may run only part of the case.
double memory_estimate(const Case& recipe, const Subject& subject);
std::optional<std::string> too_big_for_memory(const Case& recipe, const Subject& subject);

}  // namespace halfcheck
