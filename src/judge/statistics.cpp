#include "judge/statistics.hpp"

#include <fmt/format.h>

namespace halfcheck {
namespace {

constexpr std::int64_t tile_side = TileSums::side;
constexpr double unit = TileSums::unit;

// Outputs share operands, so however many there are, they are worth only so many trials.
constexpr double max_trials = 4096;
constexpr double max_row_trials = 1024;

// How many independent trials `count` outputs are worth. Equal outputs are one trial.
double trials(double count, std::uint64_t fingerprint) {
  return std::min(count, -64 * std::log1p(-std::popcount(fingerprint) / 64.0));
}

// Chernoff's bound: the mean of trials in [0, 1] whose expectation is at most `legal` reaches
// `seen` with a chance below exp(-trials * KL(seen, legal)). This asks for under 10^-15.
bool is_implausible(double seen, double legal, double count, std::uint64_t fingerprint) {
  const double limit = std::log(1e15);
  // KL is at most the chi-squared divergence, which spares nearly every row the logarithms.
  if (!(seen > legal) || count * (seen - legal) * (seen - legal) <= limit * legal * (1 - legal))
    return false;
  const double rest = seen < 1 ? (1 - seen) * std::log((1 - seen) / (1 - legal)) : 0;
  return trials(count, fingerprint) * (seen * std::log(seen / legal) + rest) > limit;
}

std::optional<Finding> find_in(const TileSums& tile, bool has_final_rounding, double trial_limit) {
  const auto is_odd = [&](double seen, double legal, std::int64_t count) {
    return is_implausible(seen, legal, std::min(static_cast<double>(count), trial_limit),
                          tile.fingerprint);
  };
  const auto mean = [](std::int64_t sum, std::int64_t count) {
    return static_cast<double>(sum) / static_cast<double>(count);
  };
  // Rounding to nearest takes the references that are high in their step up, so it misses a fifth.
  const bool is_spread = 5 * tile.high > tile.chop_count && 8 * tile.low > tile.chop_count;
  const double chopped = mean(tile.chopped, tile.chop_count);
  const double chop_chance = mean(tile.chop_chance, tile.chop_count) / unit;
  if (has_final_rounding && is_spread && is_odd(chopped, chop_chance, tile.chop_count)) {
    return Finding{
        Cause::truncation,
        fmt::format("{:.0f}% of the outputs are the reference rounded toward zero", 100 * chopped)};
  }
  for (const auto& [sum, count, cap] :
       {std::tuple(tile.excess, tile.count, TileSums::excess_cap),
        std::tuple(tile.bare_excess, tile.bare_count, TileSums::excess_cap),
        std::tuple(tile.barest_excess, tile.barest_count, TileSums::barest_cap)}) {
    const double excess = mean(sum, count) / unit;
    if (!is_odd(excess / cap, 1 / cap, count)) continue;
    // Each output's share is capped, so a mean near the cap says nothing of the error's size.
    const std::string ratio =
        excess > cap / 2 ? "far above" : fmt::format("at least {:.1f} times", std::sqrt(excess));
    return Finding{
        Cause::unknown,
        fmt::format("the RMS error is {} that of the least accurate sound kernel", ratio)};
  }
  const double bias = mean(tile.bias, tile.bias_count) / unit - 1;
  if (has_final_rounding && is_odd((bias + 1) / 2, 0.5, tile.bias_count)) {
    return Finding{
        Cause::truncation,
        fmt::format("the outputs lean toward zero by {:.2f} ULP more than any sound kernel's",
                    bias)};
  }
  return std::nullopt;
}

std::vector<std::int64_t> sample(std::int64_t first, std::int64_t step, std::int64_t end) {
  std::vector<std::int64_t> indices;
  for (; first < end && std::ssize(indices) < tile_side; first += step) indices.push_back(first);
  return indices;
}

}  // namespace

// A tensor with short rows is tiled as if they were joined.
Statistics::Statistics(std::string name, const Shape& shape, bool has_final_rounding)
    : name_(std::move(name)),
      has_final_rounding_(has_final_rounding),
      shape_(shape),
      size_(TensorType{.shape = shape}.element_count()),
      width_(shape.size() > 1 && size_ >= tile_side * shape.back()
                 ? std::max(shape.back(), tile_side)
                 : tile_side),
      tiles_across_((width_ + tile_side - 1) / tile_side),
      row_width_(shape.size() > 1 && shape.back() >= tile_side && size_ > shape.back()
                     ? shape.back()
                     : 0) {}

void Statistics::take(const Batch& batch, const BatchValues& gots, const FloatFormat& format) {
  std::array<TilePiece, Batch::capacity / tile_side * 2 + 4> pieces;
  std::size_t piece_count = 0;
  auto [row, col] = std::div(batch.first, width_);
  std::int64_t left_in_row = row_width_ > 0 ? row_width_ - batch.first % row_width_ : size_;
  for (int first = 0; first < batch.size;) {
    TilePiece& piece = pieces.at(piece_count++);
    piece.tile = row / tile_side * tiles_across_ + col / tile_side;
    piece.first = first;
    piece.count = static_cast<int>(std::min({tile_side - col % tile_side, width_ - col, left_in_row,
                                             std::int64_t{batch.size - first}}));
    first += piece.count;
    col += piece.count;
    left_in_row -= piece.count;
    if (left_in_row == 0) left_in_row = row_width_;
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
  if (row_width_ > 0) add_to_rows(batch, std::span(pieces).first(piece_count));
}

// A row is tested and forgotten once it is whole.
void Statistics::add_to_rows(const Batch& batch, std::span<const TilePiece> pieces) {
  auto [row, col] = std::div(batch.first, row_width_);
  for (auto piece = pieces.begin(); piece != pieces.end(); col = 0, ++row) {
    OpenRow part;
    for (; piece != pieces.end() && col + part.elements < row_width_; ++piece) {
      piece->add_to(part.sums);
      part.elements += piece->count;
    }
    if (part.elements < row_width_) {
      const auto open = open_rows_.try_emplace(row).first;
      open->second.sums.include(part.sums);
      open->second.elements += part.elements;
      if (open->second.elements < row_width_) continue;
      part = open->second;
      open_rows_.erase(open);
    }
    test_row(row, part.sums, odd_rows_);
  }
}

void Statistics::test_row(std::int64_t row, const TileSums& sums,
                          std::map<std::int64_t, Anomaly>& found) const {
  std::optional<Finding> finding = find_in(sums, has_final_rounding_, max_row_trials);
  if (!finding) return;
  const std::int64_t first = row * row_width_;
  finding->evidence = fmt::format("in the row from {}{}, {}", name_,
                                  to_text(coordinates(first, shape_)), finding->evidence);
  found[row] = {*finding, sample(first, row_width_ / tile_side, first + row_width_)};
}

std::map<std::int64_t, Anomaly> Statistics::in_rows() const {
  std::map<std::int64_t, Anomaly> found = odd_rows_;
  for (const auto& [row, open] : open_rows_) test_row(row, open.sums, found);
  return found;
}

std::optional<Anomaly> Statistics::in_tensor_or_tile() const {
  TileSums whole;
  for (const TileSums& tile : tiles_) whole.include(tile);
  if (std::optional<Finding> found = find_in(whole, has_final_rounding_, max_trials)) {
    // An odd step does not keep to one column.
    return Anomaly{*found, sample(0, size_ / (tile_side + 1) | 1, size_)};
  }
  for (std::int64_t tile = 0; tile < std::ssize(tiles_); ++tile) {
    std::optional<Finding> found = find_in(tiles_[tile], has_final_rounding_, max_trials);
    if (!found) continue;
    const auto [down, across] = std::div(tile, tiles_across_);
    const std::int64_t first = (down * width_ + across) * tile_side;
    found->evidence = fmt::format("in the tile from {}{}, {}", name_,
                                  to_text(coordinates(first, shape_)), found->evidence);
    return Anomaly{*found, sample(first, width_ + 1, size_)};
  }
  return std::nullopt;
}

}  // namespace halfcheck
