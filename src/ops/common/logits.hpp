#pragma once

#include "bounds/logits.hpp"
#include "ops/common/row_cases.hpp"
#include "ops/common/row_reader.hpp"

// What softmax, log_softmax and cross_entropy share.
namespace halfcheck {

inline LogitRow sum_exponentials(RowReader& x, std::int64_t row, const SumRules& rules,
                                 std::span<double> powers = {}) {
  return sum_exponentials(x.chunks(row), rules, powers);
}

// Each fills x, and then calls `finish`, if there is one.
std::vector<Pattern> logit_patterns(const std::function<void(InputBuilder&)>& finish = {});
RowCases logit_cases();

}  // namespace halfcheck
