#pragma once

#include "ops/common/sum_cases.hpp"

// The cases of add_sum_cases() and add_essential_sum_cases(), before an op has given them shapes.
namespace halfcheck {

struct SumRung {
  Size size;
  std::string_view pattern;
  SumCase shape;
};

std::vector<SumRung> sum_ladder(const FloatFormat& format, std::int64_t longest_swept = any_length);
std::vector<SumRung> essential_sum_ladder();

// For a matrix product, since fp8 terms alone cannot leave f16's range.
const SumPattern& huge_products_pattern();

}  // namespace halfcheck
