#pragma once

#include "bounds/product/product_tile.hpp"
#include "bounds/sum.hpp"

// What one output of a matrix product is allowed: from its terms, or from cheaper facts.
namespace halfcheck {

// Sum::total() allows the drift of adding in order, and on top the noise of another order. One
// kernel has only one order, so the distance that the noise already covers is taken off. That
// noise comes from a total that wanders across binades, where an ulp averages under 3/4 of its
// most.
//
// Scales may be applied to the factors, to partial sums or to the total. Unless they are powers of
// two, each then rounds every term once more, and no sum is exact.
inline Estimate unscaled_total(Sum sum, const SumRules::Resolved& rules, double scale_roundings) {
  sum.squares *= rules.errors_are_random > 0 ? 1 : 0.75 * 0.75;
  const double half = std::abs(sum.value) / 2;
  const double lead = std::abs(sum.travel / std::max(sum.count, 1.0) - half);
  sum.travel = sum.count * (half + std::max(lead - std::sqrt(sum.squares * (1.0 / 12)), 0.0));
  const double more = sum.count > 0 ? scale_roundings : 0;
  sum.count += more;
  sum.quantum = std::min(sum.quantum, more > 0 ? rules.min_normal : infinity);
  return sum.total(rules);
}

// Cauchy-Schwarz bounds the magnitude and the squares. The squares only set the noise, so within
// that bound they are what unrelated lines would give, or what the chunks' sums show if more.
inline Estimate loosest_total(const Paths& paths, int i, double magnitude, const LineFacts& a,
                              const LineFacts& b, const SumRules::Resolved& rules,
                              double roundings) {
  const double count = std::min(a.count, b.count);
  const double longer = std::max(a.count, b.count);
  const double unrelated = a.squares * b.squares / std::max(longer, 1.0);
  const double shown = paths.step_squares[i];
  const double most = std::sqrt(a.squares * b.squares);
  // Truncation's losses cancel where the running total changes its sign.
  const double half = paths.value[i] / 2;
  const double lead = (paths.running[i] - half) * paths.per_chunk - half;
  return unscaled_total(
      {.value = paths.value[i],
       .magnitude = magnitude > 0 ? magnitude : most,
       .quantum = a.quantum * b.quantum,
       .count = count,
       .squares = std::min(std::max(unrelated, shown), std::sqrt(a.fourths * b.fourths)),
       .travel = count * (std::abs(half) + std::abs(lead))},
      rules, roundings);
}

// The terms' magnitudes add up to no less than the chunks' sums do, and their quantum divides the
// value.
inline double least_error(const Paths& paths, int i, double magnitude, double least_count,
                          double epsilon) {
  const double rounding = epsilon * std::max(std::sqrt(paths.step_squares[i]), magnitude);
  const double error = std::max(least_count, 1.0) * rounding;
  const double if_inexact = rounding < lowest_bit(std::abs(paths.value[i])) ? 0 : error;
  return paths.value[i] != 0 ? if_inexact : 0;
}

}  // namespace halfcheck
