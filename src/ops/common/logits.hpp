#pragma once

#include "bounds/sum.hpp"
#include "ops/common/row_cases.hpp"
#include "ops/common/row_reader.hpp"

// What softmax, log_softmax and cross_entropy share.
namespace halfcheck {

// Ulps that exp(x - max) errs by for each unit of max - x: 1 from subtracting, 1.173 in __expf.
inline constexpr double ulps_per_depth = 2.173;

struct LogitRow {
  double max;
  Estimate sum;  // Of exp(x - max).
  // The error in x - max if both are multiplied by log2(e) first, below the maximum and at it.
  double folding;
  double folding_at_max;

  double folding_at(double x) const { return x == max ? folding_at_max : folding; }
};

// Leaves each exp(x - max) in `powers`, unless that is empty.
LogitRow sum_exponentials(RowReader& x, std::int64_t row, const SumRules& rules,
                          std::span<double> powers = {});

// (x - max) - log(sum). Each of two subtractions and two changes of base errs by an ulp of at most
// the result, since both of its parts are negative.
inline Estimate log_probability(double x, const LogitRow& row, const Estimate& log_sum) {
  const double value = (x - row.max) - log_sum.value;
  const double own = row.folding_at(x) + 4 * f32_ulp * std::abs(value);
  const bool is_finite = std::abs(value) < infinity;
  return {value, is_finite ? own + log_sum.error : 0, is_finite ? own + log_sum.drift : 0};
}

// Each fills x, and then calls `finish`, if there is one.
std::vector<Pattern> logit_patterns(const std::function<void(InputBuilder&)>& finish = {});
RowCases logit_cases();

}  // namespace halfcheck
