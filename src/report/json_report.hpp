#pragma once

#include <string>

#include "report/results.hpp"

namespace halfcheck {

inline constexpr int schema_version = 1;

// Strict JSON: a number that is not finite becomes the string "inf", "-inf" or "nan".
std::string json_report(const Report& report);

}  // namespace halfcheck
