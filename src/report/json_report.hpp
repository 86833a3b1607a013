#pragma once

#include <string>
#include <string_view>

#include "results/results.hpp"

namespace halfcheck {

inline constexpr int schema_version = 1;

// Strict JSON: a number that is not finite becomes the string "inf", "-inf" or "nan".
std::string json_report(const Report& report);

// Also one that has been reformatted since, as a committed baseline may be.
bool is_json_report(std::string_view text);

// Text as a JSON report holds it: with U+FFFD for each byte sequence that is not UTF-8.
std::string valid_utf8(std::string_view text);

}  // namespace halfcheck
