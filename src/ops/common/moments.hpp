#pragma once

#include "bounds/sum.hpp"
#include "ops/common/row_cases.hpp"
#include "ops/common/row_reader.hpp"

// What layer_norm, rms_norm and their gradients share.
namespace halfcheck {

enum class Norm : std::uint8_t { layer, rms };

struct Moments {
  Estimate mean;   // Exactly 0 for rms_norm.
  Estimate scale;  // 1 / sqrt(variance + eps)
};

Moments row_moments(Norm norm, RowReader& x, std::int64_t row, double eps, const SumRules& rules);

// Each fills x, and whichever of weight, bias and grad the op has.
std::vector<Pattern> norm_patterns();

// `options` are the op's sets of optional inputs.
void add_norm_cases(CaseList& list, const std::vector<std::string_view>& options);

}  // namespace halfcheck
