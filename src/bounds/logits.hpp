#pragma once

#include "bounds/row_chunks.hpp"
#include "bounds/sum.hpp"

// The bounds of a softmax, online or in several passes.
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
LogitRow sum_exponentials(const RowChunks& x, const SumRules& rules, std::span<double> powers = {});

// (x - max) - log(sum). Each of two subtractions and two changes of base errs by an ulp of at most
// the result, since both of its parts are negative.
inline Estimate log_probability(double x, const LogitRow& row, const Estimate& log_sum) {
  const double value = (x - row.max) - log_sum.value;
  const double own = row.folding_at(x) + 4 * f32_ulp * std::abs(value);
  const bool is_finite = std::abs(value) < infinity;
  return {value, is_finite ? own + log_sum.error : 0, is_finite ? own + log_sum.drift : 0};
}

// exp(x - max) / sum. To the relative errors of the two add 9.5 ulps: 2.5 for exp, 3.5 to rescale a
// term that was taken against a partial maximum, and 3.5 for a reciprocal and a product. A kernel
// may instead subtract log(sum), itself within 3.5 ulps, in the exponent. A result below f32's
// normal range may be flushed.
class Probabilities {
 public:
  explicit Probabilities(const LogitRow& row)
      : row_(row),
        scale_(1 / row.sum.value),
        fixed_(f32_ulp * (9.5 + (3.5 + ulps_per_depth) * std::log(row.sum.value))) {
    const double least_sum = std::max(row.sum.smallest(), 1 - row.folding);
    sum_error_ = row.sum.error / least_sum;
    sum_drift_ = row.sum.drift / least_sum;
  }

  // `power` is exp(x - max).
  Estimate operator()(double x, double power) const {
    constexpr double min_normal = formats::f32.min_normal();
    const double value = power * scale_;
    const double own = fixed_ + row_.folding_at(x) + ulps_per_depth * f32_ulp * (row_.max - x);
    const double flushed = value < 2 * min_normal ? min_normal : 0;
    const double error = value * (own + sum_error_ * (1 + own)) + flushed;
    const double drift = value * (own + sum_drift_ * (1 + own)) + flushed;
    return {value, value > 0 ? error : 0, value > 0 ? drift : 0};
  }

 private:
  LogitRow row_;
  double scale_;
  double fixed_;
  double sum_error_;
  double sum_drift_;
};

}  // namespace halfcheck
