#pragma once

#include <span>

#include "bounds/expectation.hpp"

namespace halfcheck {

// Three measures of each finite output, in magnitudes.
//
// Excess: the least error before the last rounding that explains the output, over drift + noise,
// squared. A legal kernel's mean is at most 1. It is taken again over the bare outputs, whose steps
// are too fine to hide that much error, since the others dilute it, and over the barest, whose
// steps are half as wide again.
//
// Bias: how many ulps the output is below the reference less its drift, rounded or not, whichever
// is lower. Rounding x plus symmetric noise gives a mean between x and round(x), so a legal
// kernel's mean is at most 0, even where round(x) itself looks biased. A truncating store adds up
// to a half.
//
// Chopped: the output is the reference rounded toward zero. This tells a truncating store from a
// drift that is allowed to be as large, as a drift that is not a steady half ulp matches that by
// chance, at most four times in five. A steady drift of d ulps matches it with a chance of 1/2 + d,
// so sums whose drift is both large and steady are left out. Other large drifts get a chance of
// 0.92, as a sum that one term dominates is steadier than its bound can tell.
//
// They are added up as integers, so that the order in which threads come does not matter.
struct TileSums {
  static constexpr std::int64_t side = 32;
  static constexpr float unit = 256;       // Of the fixed-point sums.
  static constexpr float excess_cap = 16;  // So that a few outliers cannot decide.
  static constexpr float barest_cap =
      10;  // Needs fewer trials where most outputs are a little off.

  std::int64_t count = 0;
  std::int64_t excess = 0;
  std::int64_t bare_count = 0;
  std::int64_t bare_excess = 0;
  std::int64_t barest_count = 0;
  std::int64_t barest_excess = 0;
  std::int64_t bias_count = 0;
  std::int64_t bias = 0;  // Each plus one ulp, so that none is negative.
  std::int64_t chop_count = 0;
  std::int64_t chopped = 0;
  std::int64_t chop_chance = 0;
  std::int64_t high = 0;  // References in the top quarter of their step.
  std::int64_t low = 0;
  std::uint64_t fingerprint = 0;  // A bit for each reference's hash, to count distinct ones.

  void include(const TileSums& other);
};

// A batch's elements in one row of one tile.
struct TilePiece {
  std::int64_t tile;
  int first;
  int count;
  // Each word packs the sum of a measure and two counts.
  std::uint32_t excess, bare_excess, barest_excess, bias, chop_chance;
  std::uint64_t fingerprint;

  static constexpr int first_count = 20;
  static constexpr int second_count = 26;

  void add_to(TileSums& sums) const;
};

// Statistics add nothing where a legal kernel may really come near its worst case, unless that is
// wide enough to hide a truncating store.
bool has_slack(const Batch& batch, const FloatFormat& format);

// Fills in the sums of pieces whose places are set.
void measure_pieces(const Batch& batch, const BatchValues& gots, const FloatFormat& format,
                    std::span<TilePiece> pieces);

}  // namespace halfcheck
