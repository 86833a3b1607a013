#include "judge/statistics.hpp"

#include <fmt/format.h>

#include "judge/element_rule.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

using Tile = Statistics::Tile;

constexpr std::int64_t tile_side = 32;
constexpr double unit = 256;       // Of the fixed-point sums.
constexpr double excess_cap = 16;  // So that a few outliers cannot decide.
constexpr double barest_cap = 10;  // Needs fewer trials where most outputs are a little off.

void include(Tile& into, const Tile& other) {
  for (const auto field :
       {&Tile::count, &Tile::excess, &Tile::bias_count, &Tile::bias, &Tile::chop_count,
        &Tile::chopped, &Tile::chop_chance, &Tile::high, &Tile::low, &Tile::bare_count,
        &Tile::bare_excess, &Tile::barest_count, &Tile::barest_excess}) {
    into.*field += other.*field;
  }
  into.fingerprint |= other.fingerprint;
}

// Statistics add nothing where a legal kernel may really come near its worst case, unless that is
// wide enough to hide a truncating store.
HALFCHECK_VECTORISED
bool has_slack(const Batch& batch, const FloatFormat format) {
  const int size = batch.size;
  double any = 0;
#pragma omp simd reduction(max : any)
  for (int i = 0; i < size; ++i) {
    const double loose = batch.error[i] > format.ulp(batch.value[i]) / 8 ? 1 : 0;
    any = std::max(any, batch.drift[i] < batch.error[i] ? loose : 0);
  }
  return any != 0;
}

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
// so sums whose drift is both large and steady are left out.
//
// A condition is a factor of 0 or 1, which keeps the loop free of branches.
struct Measures {
  BatchValues counts, excess, barest_excess, is_bare, is_barest, shows_bias, bias, shows_chop,
      is_chopped, chop_chance, is_high, is_low;

  void set(int i, const Estimate& expected, double got, const FloatFormat& format, double largest) {
    const double size = std::abs(expected.value);
    const double drift = expected.drift;
    const double noise = expected.noise;
    counts[i] = one_if((expected.error < infinity) & (expected.error > 0) & (size < largest) &
                       (std::abs(got) < largest) & (size >= format.min_normal()));

    const double beyond =
        std::abs(got - expected.value) - ElementRule::rounding_reach(expected.value, got, format);
    const double ratio = std::max(beyond, 0.0) / (drift + noise);
    excess[i] = nearest_integer(unit * std::min(excess_cap, ratio * ratio));
    barest_excess[i] = std::min(excess[i], unit * barest_cap);
    is_barest[i] = one_if(format.ulp(size) < drift + noise);
    is_bare[i] = one_if(format.ulp(size) < 2 * (drift + noise));

    const double per_ulp = format.per_ulp(size);
    const double steps = size * per_ulp;
    const double got_steps = got * std::copysign(per_ulp, expected.value);
    const double drifted = steps - drift * per_ulp;
    const double shortfall = std::min(drifted, nearest_integer(drifted)) - got_steps;
    shows_bias[i] = one_if((3 * drift + noise / 2) * per_ulp < 1);
    bias[i] = nearest_integer(unit * std::min(1.0, std::max(-1.0, shortfall)));

    const double fraction = steps - nearest_integer(steps - 0.5);
    const double steady = drift * per_ulp * one_if(drift >= 4 * noise);
    shows_chop[i] = one_if((steady < 0.4) & (steps != nearest_integer(steps)));
    chop_chance[i] = nearest_integer(unit * std::min(1.0, std::max(0.8, 0.55 + steady)));
    is_chopped[i] = one_if(std::abs(steps - got_steps - 0.5) <= 0.5);
    is_high[i] = one_if(fraction > 0.75);
    is_low[i] = one_if(fraction < 0.25);
  }

  static double one_if(int condition) { return condition != 0 ? 1 : 0; }
};

HALFCHECK_VECTORISED
void measure(const Batch& batch, const BatchValues& gots, const FloatFormat format, Measures& out) {
  const double largest = format.max();
  const int size = batch.size;
#pragma omp simd
  for (int i = 0; i < size; ++i) out.set(i, batch[i], gots[i], format, largest);
}

std::uint64_t fingerprint_of(double value, double counts) {
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const std::uint64_t hash = (bits >> 46 ^ bits >> 39 ^ bits >> 32 ^ bits >> 52) & 63;
  return (std::bit_cast<std::uint64_t>(counts) >> 61) << hash;  // Those bits of 1.0 are 001.
}

HALFCHECK_VECTORISED
Tile add_up(const Measures& each, const BatchValues& values, int first, int end) {
  double count = 0;
  double excess = 0;
  double bias_count = 0;
  double bias = 0;
  double chop_count = 0;
  double chopped = 0;
  double chop_chance = 0;
  double high = 0;
  double low = 0;
  double bare_count = 0;
  double bare_excess = 0;
  double barest_count = 0;
  double barest_excess = 0;
  std::uint64_t fingerprint = 0;
#pragma omp simd reduction(+ : count, excess, bias_count, bias, chop_count, chopped, high, low) \
    reduction(+ : chop_chance, bare_count, bare_excess, barest_count, barest_excess)            \
    reduction(| : fingerprint)
  for (int i = first; i < end; ++i) {
    const double counts = each.counts[i];
    count += counts;
    excess += counts * each.excess[i];
    bare_count += counts * each.is_bare[i];
    bare_excess += counts * each.is_bare[i] * each.excess[i];
    barest_count += counts * each.is_barest[i];
    barest_excess += counts * each.is_barest[i] * each.barest_excess[i];
    bias_count += counts * each.shows_bias[i];
    bias += counts * each.shows_bias[i] * each.bias[i];
    const double shows_chop = counts * each.shows_chop[i];
    chop_count += shows_chop;
    chopped += shows_chop * each.is_chopped[i];
    chop_chance += shows_chop * each.chop_chance[i];
    high += shows_chop * each.is_high[i];
    low += shows_chop * each.is_low[i];
    fingerprint |= fingerprint_of(values[i], counts);
  }
  const auto whole = [](double x) { return static_cast<std::int64_t>(x); };
  return {whole(count),         whole(excess),     whole(bias_count),  whole(bias),
          whole(chop_count),    whole(chopped),    whole(chop_chance), whole(high),
          whole(low),           whole(bare_count), whole(bare_excess), whole(barest_count),
          whole(barest_excess), fingerprint};
}

// How many independent trials `count` outputs are worth. Equal outputs are one trial, and outputs
// share operands, so a large tensor is never taken for more than 4,096.
double trials(std::int64_t count, std::uint64_t fingerprint) {
  const double distinct = -64 * std::log1p(-std::popcount(fingerprint) / 64.0);
  return std::min({static_cast<double>(count), distinct, 4096.0});
}

// Chernoff's bound: the mean of trials in [0, 1] whose expectation is at most `legal` reaches
// `seen` with a chance below exp(-trials * KL(seen, legal)). This asks for under 10^-15.
bool is_implausible(double seen, double legal, double trial_count) {
  if (!(seen > legal)) return false;
  const double rest = seen < 1 ? (1 - seen) * std::log((1 - seen) / (1 - legal)) : 0;
  return trial_count * (seen * std::log(seen / legal) + rest) > std::log(1e15);
}

std::optional<Finding> find_in(const Tile& tile, bool has_final_rounding) {
  const auto mean = [](std::int64_t sum, std::int64_t count) {
    return static_cast<double>(sum) / static_cast<double>(count);
  };
  // Rounding to nearest takes the references that are high in their step up, so it misses a fifth.
  const bool is_spread = 5 * tile.high > tile.chop_count && 8 * tile.low > tile.chop_count;
  const double chopped = mean(tile.chopped, tile.chop_count);
  const double chop_chance = mean(tile.chop_chance, tile.chop_count) / unit;
  if (has_final_rounding && is_spread &&
      is_implausible(chopped, chop_chance, trials(tile.chop_count, tile.fingerprint))) {
    return Finding{
        "truncation",
        fmt::format("{:.0f}% of the outputs are the reference rounded toward zero", 100 * chopped)};
  }
  for (const auto& [sum, count, cap] :
       {std::tuple(tile.excess, tile.count, excess_cap),
        std::tuple(tile.bare_excess, tile.bare_count, excess_cap),
        std::tuple(tile.barest_excess, tile.barest_count, barest_cap)}) {
    const double excess = mean(sum, count) / unit;
    if (!is_implausible(excess / cap, 1 / cap, trials(count, tile.fingerprint))) continue;
    return Finding{
        "unknown",
        fmt::format(
            "the RMS error is at least {:.1f} times that of the least accurate sound kernel",
            std::sqrt(excess))};
  }
  const double bias = mean(tile.bias, tile.bias_count) / unit;
  if (has_final_rounding &&
      is_implausible((bias + 1) / 2, 0.5, trials(tile.bias_count, tile.fingerprint))) {
    return Finding{
        "truncation",
        fmt::format("the outputs lean toward zero by {:.2f} ULP more than any sound kernel's",
                    bias)};
  }
  return std::nullopt;
}

}  // namespace

// A tensor with short rows is tiled as if they were joined.
Statistics::Statistics(const Shape& shape, bool has_final_rounding)
    : has_final_rounding_(has_final_rounding),
      shape_(shape),
      size_(TensorType{.shape = shape}.element_count()),
      width_(shape.size() > 1 && size_ >= tile_side * shape.back()
                 ? std::max(shape.back(), tile_side)
                 : tile_side),
      tiles_across_((width_ + tile_side - 1) / tile_side) {}

void Statistics::take(const Batch& batch, const BatchValues& gots, const FloatFormat& format) {
  if (!has_slack(batch, format)) return;
  std::array<std::pair<std::int64_t, Tile>, Batch::capacity / tile_side * 2 + 2> pieces;
  std::size_t piece_count = 0;
  Measures measures;
  measure(batch, gots, format, measures);
  for (int i = 0; i < batch.size;) {
    const auto [row, col] = std::div(batch.first + i, width_);
    const std::int64_t in_tile = std::min(tile_side - col % tile_side, width_ - col);
    const int end = static_cast<int>(std::min<std::int64_t>(i + in_tile, batch.size));
    pieces.at(piece_count++) = {row / tile_side * tiles_across_ + col / tile_side,
                                add_up(measures, batch.value, i, end)};
    i = end;
  }
  const std::scoped_lock lock(mutex_);
  tiles_.resize((size_ / width_ / tile_side + 1) * tiles_across_);
  for (const auto& [index, piece] : std::span(pieces).first(piece_count))
    include(tiles_[index], piece);
}

std::optional<Finding> Statistics::finding() const {
  Tile whole;
  for (const Tile& tile : tiles_) include(whole, tile);
  if (std::optional<Finding> found = find_in(whole, has_final_rounding_)) return found;
  for (std::size_t i = 0; i < tiles_.size(); ++i) {
    if (std::optional<Finding> found = find_in(tiles_[i], has_final_rounding_)) {
      found->evidence = fmt::format("in the tile from out{}, {}", place(i), found->evidence);
      return found;
    }
  }
  return std::nullopt;
}

std::string Statistics::place(std::size_t tile) const {
  const auto [down, across] = std::div(static_cast<std::int64_t>(tile), tiles_across_);
  return to_text(coordinates((down * width_ + across) * tile_side, shape_));
}

}  // namespace halfcheck
