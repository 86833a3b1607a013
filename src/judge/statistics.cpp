#include "judge/statistics.hpp"

#include <fmt/format.h>

namespace halfcheck {
namespace {

constexpr std::int64_t tile_side = TileSums::side;
constexpr double unit = TileSums::unit;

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

std::optional<Finding> find_in(const TileSums& tile, bool has_final_rounding) {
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
       {std::tuple(tile.excess, tile.count, TileSums::excess_cap),
        std::tuple(tile.bare_excess, tile.bare_count, TileSums::excess_cap),
        std::tuple(tile.barest_excess, tile.barest_count, TileSums::barest_cap)}) {
    const double excess = mean(sum, count) / unit;
    if (!is_implausible(excess / cap, 1 / cap, trials(count, tile.fingerprint))) continue;
    // Each output's share is capped, so a mean near the cap says nothing of the error's size.
    const std::string ratio =
        excess > cap / 2 ? "far above" : fmt::format("at least {:.1f} times", std::sqrt(excess));
    return Finding{
        "unknown",
        fmt::format("the RMS error is {} that of the least accurate sound kernel", ratio)};
  }
  const double bias = mean(tile.bias, tile.bias_count) / unit - 1;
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
  std::array<TilePiece, Batch::capacity / tile_side * 2 + 2> pieces;
  std::size_t piece_count = 0;
  auto [row, col] = std::div(batch.first, width_);
  for (int first = 0; first < batch.size;) {
    TilePiece& piece = pieces.at(piece_count++);
    piece.tile = row / tile_side * tiles_across_ + col / tile_side;
    piece.first = first;
    piece.count = static_cast<int>(
        std::min({tile_side - col % tile_side, width_ - col, std::int64_t{batch.size - first}}));
    first += piece.count;
    col += piece.count;
    if (col == width_) {
      col = 0;
      ++row;
    }
  }
  measure_pieces(batch, gots, format, std::span(pieces).first(piece_count));
  const std::scoped_lock lock(mutex_);
  tiles_.resize((size_ / width_ / tile_side + 1) * tiles_across_);
  for (const TilePiece& piece : std::span(pieces).first(piece_count))
    piece.add_to(tiles_[piece.tile]);
}

std::optional<Finding> Statistics::finding() const {
  TileSums whole;
  for (const TileSums& tile : tiles_) whole.include(tile);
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
