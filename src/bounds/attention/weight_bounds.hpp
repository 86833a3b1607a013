#pragma once

#include <numbers>

#include "bounds/attention/memory.hpp"

// An output is o = sum(p v), over the n keys that its query sees. Let u be the accumulator's
// epsilon, and h half the dtype's.
//
// Worst case. If each weight p is off by at most w, in the numerator, the denominator or both, o is
// off by at most (sum(w |v|) + |o| sum(w)), over the least that the denominator can shrink to.
// As a share of p, w is the sum of:
//   (dim + 8) u m    the score, where m = |scale| sum|q k|: its sum, a scale that is rounded and
//                    applied to q, k or the score (5), and a base-2 exponent taken from it (3).
//                    A score that is no plain product has its own error, plus 8 u of itself;
//   3 u max(m)       the same for the maximum, which tiles need not agree on;
//   (2.5 + 2.2 |x|)  ulp for exp(x), x being the score less the maximum, and for that subtraction;
//   n u              the sum; 3.5 n ulp for rescaling it at every key; 3.5 ulp for the division;
//   h                rounding to the dtype, or as much of p as underflow there can take.
//
// Statistics. A truncating add loses u / 2 of the running total, toward zero, and weights that
// underflow are lost: that is drift. Other roundings of p are noise, in the numerator and in the
// denominator. Copies of a key round alike, so c of them have c times the variance each. Where many
// weights are equal, or one is close to 1, their rounding is drift. Each tile may round its own way
// then, so it scales with the distance that the running total covers.
namespace halfcheck::attention {

// What one weight adds to the bound and the statistics.
struct Weight {
  // The same for all of a problem's weights.
  struct Rules {
    double rounding;
    double underflow;
    double tie;
  };

  // `relative` is the weight beside the largest, and `gap` its distance to a recent one.
  Weight(const Rules& rules, double relative, double gap, double p, double score_share,
         double shared_error, double alignment)
      : score_error(p * score_share) {
    // |x| is at most ln 2 times the binades that the weight is below 1.
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(relative) >> 52 |
                                              std::bit_cast<std::uint64_t>(0x1p52));
    const double exp_error = p * (2.2 * std::numbers::ln2 * f32_ulp) * (0x1p52 + 1023 - binade);
    const double rounded = std::max(p * rules.rounding, std::min(p, rules.underflow));
    error = rounded + std::min(p, alignment) + score_error + exp_error + p * shared_error;
    noise = rounded * std::numbers::inv_sqrt3 + score_error / 4 + exp_error;
    lost = p < 4 * rules.underflow ? rounded : 0;
    tied = gap < rules.tie * relative ? p : 0;
  }

  double score_error;
  double error;
  double noise;
  double lost;
  double tied;
};

inline double nearest_gap(double x, double a, double b) {
  return std::min(std::abs(x - a), std::abs(x - b));
}

// What all outputs of one query share.
struct QueryBounds {
  double growth;        // Of the worst case, as a wrong score also shrinks the denominator.
  double weight_error;  // sum(w)
  double flushed;
  double lost;          // The weights that may underflow, and their scores' further drift.
  double shared;        // The error of the denominator, as a share of it.
  double rounds_alike;  // 1 or 0, as a loop with a bool in it does not vectorise.
  double truncation;    // n u / 2
  double per_noise;     // sqrt(sum(p^2)), over the same of the weights' noise.
  double per_chunk;     // The share of the keys from one sample of the running total to the next.
};

// The sums behind one output.
struct OutputSums {
  double value;
  double weighted;  // sum(w |v|)
  double own;       // The noise of the numerator.
  double peak;      // Of the running total's magnitude.
  double mean;      // Of the running total.
  double largest;   // Of the column's values.
};

// Truncation's losses cancel where the running total changes its sign, so they follow its mean.
// From either end, that is within |mean - o / 2| of o / 2. The samples may miss a chunk's share of
// the peak. An ulp is between a half and all of u times the total, so up to a quarter of the losses
// of opposite signs stay, and of the mean magnitude, which is half the peak, that is an eighth.
//
// In another order the running total is a random bridge, whose steps `own` also measures, once
// the weights' noise is divided out. Its
// losses are independent of the weights' roundings, so the two add as squares. One kernel has only
// one order, so the distance that this noise already covers is taken off the drift.
inline Estimate output_estimate(const Setting& s, const QueryBounds& query,
                                const OutputSums& sums) {
  const double size = std::abs(sums.value);
  const double error = query.growth * (sums.weighted + size * query.weight_error) + query.flushed;
  const double walk = std::min(query.truncation / 2 * query.per_noise * sums.own, error);
  const double lead = std::abs(sums.mean - sums.value / 2) + sums.peak * (0.125 + query.per_chunk);
  const double truncated =
      std::min(query.truncation * sums.peak,
               query.truncation * size / 2 + std::max(query.truncation * lead - walk, 0.0));
  const double steady = truncated + 6 * f32_ulp * size + query.flushed +
                        query.lost * (sums.largest + size) + s.narrowing * size;
  const double alike = query.shared * (2 * sums.peak - size) + 2 * sums.own;
  const double drift = steady + (query.rounds_alike > 0 ? alike : 0);
  const double spread = sums.own * sums.own + query.shared * query.shared * size * size;
  const double noise = std::sqrt(walk * walk + (query.rounds_alike > 0 ? 0 : spread));
  return {sums.value, error, std::min(drift, error), noise};
}

}  // namespace halfcheck::attention
