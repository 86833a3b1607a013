#pragma once

#include "bounds/moments.hpp"
#include "ops/common/row_cases.hpp"
#include "ops/common/row_reader.hpp"

// What layer_norm, rms_norm and their gradients share.
namespace halfcheck {

inline Moments row_moments(Norm norm, RowReader& x, std::int64_t row, double eps,
                           const SumRules& rules) {
  return row_moments(norm, x.chunks(row), eps, rules);
}

// Each fills x, and whichever of weight, bias and grad the op has.
std::vector<Pattern> norm_patterns();

// `options` are the op's sets of optional inputs.
void add_norm_cases(CaseList& list, const std::vector<std::string_view>& options);

}  // namespace halfcheck
