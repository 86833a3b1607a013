#include "bounds/product/matrix_product.hpp"

#include "bounds/product/dot_product.hpp"
#include "bounds/product/product_bounds.hpp"
#include "support/vectorised.hpp"

// A small product finds each output's Sum term by term. A large one takes values from a matrix
// product, and bounds each allowance from both sides by facts about whole lines. Only an output
// whose error lies between the two is then summed term by term, so the verdicts are the same. Where
// there are many, a product of the magnitudes first narrows the gap.
namespace halfcheck {
namespace {

constexpr double most_terms_of_small_product = 0x1p23;

// Of two narrow formats, the one whose subnormal factors lose more to alignment.
const FloatFormat& common_format(const Factors& a, const Factors& b) {
  const FloatFormat& left = format_of(a.tensor.dtype());
  const FloatFormat& right = format_of(b.tensor.dtype());
  if (left == formats::f32 || right == formats::f32) return formats::f32;
  return left.min_normal() < right.min_normal() ? right : left;
}

// An output, by its place in a tile.
struct Spot {
  std::int64_t row;
  std::int64_t col;
};

class Product {
 public:
  Product(std::int64_t batches, const Factors& a, const Factors& b, const Expectation& expect)
      : a_(a),
        b_(b),
        format_(common_format(a, b)),
        rules_(expect.contract()),
        output_(expect.output()) {
    const double terms = static_cast<double>(a.lines) * static_cast<double>(b.tensor.size());
    is_large_ =
        (output_ != nullptr || expect.is_intermediate()) && terms > most_terms_of_small_product;
    if (!is_large_) return;
    a_facts_ = facts_of(batches, a);
    b_facts_ = facts_of(batches, b);
  }

  std::int64_t tiles_per_batch() const {
    return pieces(a_.lines, tile_rows()) * pieces(b_.lines, tile_cols);
  }

  void expect_tile(std::int64_t index, Results& results) const {
    const auto [batch, tile] = std::div(index, tiles_per_batch());
    const auto [down, across] = std::div(tile, pieces(b_.lines, tile_cols));
    const Lines rows = Lines{a_, batch, 0, a_.lines}.piece(down * tile_rows(), tile_rows());
    const Lines cols = Lines{b_, batch, 0, b_.lines}.piece(across * tile_cols, tile_cols);
    std::optional<ProductTile> sums;
    std::optional<ProductTile> magnitudes;
    if (is_large_) sums.emplace(rows, cols, Of::values);
    if (is_large_ && output_ == nullptr) magnitudes.emplace(rows, cols, Of::magnitudes);
    std::vector<Estimate> found(std::min(band_rows, rows.count) * cols.count);
    for (std::int64_t top = 0; top < rows.count; top += band_rows) {
      const Lines band = rows.piece(top, band_rows);
      const auto undecided = [&] {
        std::vector<Spot> open;
        for (std::int64_t row = 0; row < band.count; ++row) {
          RowValues is_open;
          is_open.fill(1);
          if (sums) {
            screen(*sums, magnitudes, top + row, rows, cols, &found[row * cols.count], is_open);
          }
          for (std::int64_t col = 0; col < cols.count; ++col) {
            if (is_open[col] != 0) open.push_back({row, col});
          }
        }
        return open;
      };
      std::vector<Spot> open = undecided();
      if (sums && !magnitudes && 64 * std::ssize(open) > band.count * cols.count) {
        magnitudes.emplace(rows, cols, Of::magnitudes);
        open = undecided();
      }
      if (!open.empty()) sum_terms(band, cols, open, found);
      for (std::int64_t row = 0; row < band.count; ++row) {
        results.seek(output_index(band, row, cols));
        results.push_each(cols.count,
                          [&](std::int64_t col) { return found[row * cols.count + col]; });
      }
    }
  }

 private:
  static constexpr std::int64_t band_rows = 32;
  std::int64_t tile_rows() const { return is_large_ ? 8 * band_rows : band_rows; }

  std::int64_t output_index(const Lines& rows, std::int64_t row, const Lines& cols) const {
    return (rows.index() + row) * b_.lines + cols.first;
  }

  static double scale_roundings(double a_scale, double b_scale) {
    return is_power_of_two(a_scale) && is_power_of_two(b_scale) ? 0 : 2;
  }

  Estimate scaled(const Estimate& total, double a_scale, double b_scale) const {
    return a_.scales == nullptr ? total : total * (exact(a_scale) * exact(b_scale));
  }

  void sum_terms(const Lines& rows, const Lines& cols, std::vector<Spot>& spots,
                 std::vector<Estimate>& found) const {
    constexpr std::int64_t group = 16;
    constexpr std::int64_t chunk = 2040;
    std::ranges::stable_sort(spots, {}, [](const Spot& spot) { return spot.col / group; });
    std::vector<Sum> sums(spots.size());
    std::vector<double> a_buffer;
    std::vector<double> b_buffer;
    for (std::int64_t at = 0; at < a_.depth; at += chunk) {
      const MatrixView left = rows.read_along(at, std::min(chunk, a_.depth - at), a_buffer);
      MatrixView right{};
      for (std::size_t i = 0; i < spots.size(); ++i) {
        const auto [row, col] = spots[i];
        if (i == 0 || col / group != spots[i - 1].col / group) {
          right = cols.piece(col - col % group, group).read_along(at, left.depth, b_buffer);
        }
        sums[i].add_products(line_of(left, row), line_of(right, col % group), format_);
      }
    }
    for (std::size_t i = 0; i < spots.size(); ++i) {
      const auto [row, col] = spots[i];
      const double a_scale = a_.scale(rows.first + row);
      const double b_scale = b_.scale(cols.first + col);
      const Estimate total = unscaled_total(sums[i], rules_.resolve(sums[i].factors),
                                            scale_roundings(a_scale, b_scale));
      found[row * cols.count + col] = scaled(total, a_scale, b_scale);
    }
  }

  // Sets `loosest` to the most that each sum of a row may be allowed, and `least` to the error that
  // it is allowed for certain. A magnitude of 0 is not known.
  HALFCHECK_VECTORISED
  void enclose(const Paths& paths, const RowValues& magnitudes, const RowValues& roundings,
               const LineFacts a, const Lines& cols, Batch& loosest, RowValues& least) const {
    const SumRules::Resolved rules = rules_.resolve(&format_);

    const std::int64_t first = cols.index();
    const int size = static_cast<int>(cols.count);
    const auto enclose_one = [&](int i) {
      const LineFacts b = b_facts_[first + i];
      loosest.set(i, loosest_total(paths, i, magnitudes[i], a, b, rules, roundings[i]));
      const double least_count = a.count + b.count - std::max(a.end, b.end);
      least[i] = least_error(paths, i, magnitudes[i], least_count, rules.epsilon);
    };
#pragma omp simd
    for (int i = 0; i < size; ++i) enclose_one(i);
  }

  // Fills one row of a tile from the cheap facts, and marks the outputs that they cannot decide.
  HALFCHECK_VECTORISED
  void screen(const ProductTile& sums, const std::optional<ProductTile>& magnitudes,
              std::int64_t row, const Lines& rows, const Lines& cols, Estimate* found,
              RowValues& is_open) const {
    const int size = static_cast<int>(cols.count);
    const double a_scale = a_.scale(rows.first + row);
    Paths paths;
    RowValues known{};
    if (magnitudes) {
      magnitudes->read(row, size, paths);
      std::copy_n(paths.value.begin(), size, known.begin());
    }
    sums.read(row, size, paths);
    RowValues b_scales;
    RowValues roundings{};
    for (int i = 0; a_.scales != nullptr && i < size; ++i) {
      b_scales[i] = b_.scale(cols.first + i);
      roundings[i] = scale_roundings(a_scale, b_scales[i]);
    }
    Batch loosest;
    RowValues least;
    enclose(paths, known, roundings, a_facts_[rows.index() + row], cols, loosest, least);
    for (int i = 0; a_.scales != nullptr && i < size; ++i) {
      loosest.set(i, scaled(loosest[i], a_scale, b_scales[i]));
      least[i] *= std::abs(a_scale * b_scales[i]);
    }

    for (int i = 0; i < size; ++i) found[i] = loosest[i];
    if (output_ == nullptr || !is_float(output_->dtype())) {
      for (int i = 0; i < size; ++i)
        is_open[i] = one_if(!(loosest[i].largest() < formats::f32.max()));
      return;
    }

    const FloatFormat format = format_of(output_->dtype());
    const double largest = format.max();
    RowValues gots;
    output_->read(output_index(rows, row, cols), std::span(gots).first(size));
#pragma omp simd
    for (int i = 0; i < size; ++i) {
      const double value = loosest.value[i];
      const double beyond = std::abs(gots[i] - value) - rounding_reach(value, gots[i], format);
      const double may_pass = beyond <= loosest.error[i] ? 1 : 0;
      const double is_between = beyond <= least[i] ? 0 : may_pass;
      is_open[i] = std::abs(value) + loosest.error[i] < largest ? is_between : 1;
    }
  }

  const Factors& a_;
  const Factors& b_;
  const FloatFormat& format_;
  SumRules rules_;
  const Tensor* output_;
  bool is_large_;
  Facts a_facts_;
  Facts b_facts_;
};

Strided line_at(const Factors& factors, std::int64_t batch, std::int64_t line) {
  const std::int64_t start = batch * factors.lines * factors.depth;
  if (factors.is_depth_first) return {factors.tensor, start + line, factors.lines};
  return {factors.tensor, start + line * factors.depth};
}

Addends product_addends(const Factors& a, const Factors& b, std::int64_t index) {
  const auto [rows_before, col] = std::div(index, b.lines);
  const auto [batch, row] = std::div(rows_before, a.lines);
  return dot_addends(line_at(a, batch, row), line_at(b, batch, col), a.depth)
      .times(a.scale(row) * b.scale(col));
}

}  // namespace

void expect_product(std::int64_t batches, const Factors& a, const Factors& b, Expectation& expect) {
  if (batches == 0 || a.lines == 0 || b.lines == 0) return;
  expect.offer_addends([a, b](std::int64_t index) { return product_addends(a, b, index); });
  const Product product(batches, a, b, expect);
  const std::int64_t tiles = batches * product.tiles_per_batch();
  const std::int64_t parts = std::min<std::int64_t>(tiles, 1024);
  expect.parts(parts, [&](std::int64_t part, Results& results) {
    for (std::int64_t tile = tiles * part / parts; tile < tiles * (part + 1) / parts; ++tile) {
      product.expect_tile(tile, results);
    }
  });
}

}  // namespace halfcheck
