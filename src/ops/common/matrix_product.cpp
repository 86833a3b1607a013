#include "ops/common/matrix_product.hpp"

#include "judge/element_rule.hpp"
#include "judge/sum.hpp"
#include "ops/common/strip_product.hpp"
#include "support/parallel.hpp"
#include "support/vectorised.hpp"

// A small product finds each output's Sum term by term. A large one takes values from a matrix
// product, and bounds each allowance from both sides by facts about whole lines. Only an output
// whose error lies between the two is then summed term by term, so the verdicts are the same. Where
// there are many, a product of the magnitudes first narrows the gap.
namespace halfcheck {
namespace {

constexpr double most_terms_of_small_product = 0x1p23;
constexpr std::int64_t depth_chunk = 256;
constexpr std::int64_t tile_cols = 15 * widest_strip;

using RowValues = std::array<double, tile_cols>;

std::int64_t pieces(std::int64_t size, std::int64_t piece) { return (size + piece - 1) / piece; }

// Consecutive lines of one batch.
struct Lines {
  const Factors& of;
  std::int64_t batch;
  std::int64_t first;
  std::int64_t count;

  std::int64_t index() const { return batch * of.lines + first; }

  Lines piece(std::int64_t start, std::int64_t most) const {
    return {of, batch, first + start, std::min(most, count - start)};
  }

  // Reads part of each line, in the order of storage. Padding spreads the runs over the cache.
  MatrixView read(std::int64_t position, std::int64_t depth, std::vector<double>& buffer) const {
    const bool across = of.is_depth_first;
    const std::int64_t runs = across ? depth : count;
    const std::int64_t run = across ? count : depth;
    const std::int64_t stride = across ? of.lines : of.depth;
    const std::int64_t start = batch * of.lines * of.depth +
                               (across ? position * stride + first : first * stride + position);
    const std::int64_t step = run + (run % 64 == 0 ? strip_unit : 0);
    if (std::ssize(buffer) < runs * step) buffer.resize(runs * step);
    for (std::int64_t i = 0; i < runs; ++i) {
      of.tensor.read(start + i * stride, std::span(buffer).subspan(i * step, run));
    }
    return {buffer.data(), count, depth, across ? 1 : step, across ? step : 1};
  }

  // As read(), with each line contiguous.
  MatrixView read_along(std::int64_t position, std::int64_t depth,
                        std::vector<double>& buffer) const {
    if (!of.is_depth_first) return read(position, depth, buffer);
    std::vector<double> stored;
    const MatrixView view = read(position, depth, stored);
    buffer.resize(count * depth);
    for (std::int64_t line = 0; line < count; ++line) {
      for (std::int64_t i = 0; i < depth; ++i) {
        buffer[line * depth + i] = stored[i * view.depth_step + line];
      }
    }
    return {buffer.data(), count, depth, depth, 1};
  }
};

std::span<const double> line_of(const MatrixView& view, std::int64_t line) {
  return {view.data + line * view.row_step, static_cast<std::size_t>(view.depth)};
}

// Over a line's nonzero factors, as tensor cores align them.
struct LineFacts {
  double squares = 0;
  double fourths = 0;
  double count = 0;
  double quantum = infinity;
  double end = 0;  // No factor from here on is nonzero.
};

HALFCHECK_VECTORISED
void add_facts(LineFacts& facts, std::int64_t position, std::span<const double> line,
               const FloatFormat format) {
  double second = facts.squares;
  double fourth = facts.fourths;
  double nonzero = facts.count;
  double least = facts.quantum;
  const std::int64_t size = std::ssize(line);
#pragma omp simd reduction(+ : second, fourth, nonzero) reduction(min : least)
  for (std::int64_t i = 0; i < size; ++i) {
    const double aligned = Sum::aligned(line[i], format);
    const double bit = lowest_bit(std::abs(line[i]));
    const double square = line[i] != 0 ? aligned * aligned : 0;
    second += square;
    fourth += square * square;
    nonzero += line[i] != 0 ? 1 : 0;
    least = std::min(least, line[i] != 0 ? bit : infinity);
  }
  const auto last =
      std::ranges::find_if(line.rbegin(), line.rend(), [](double x) { return x != 0; });
  const auto end = static_cast<double>(position + (line.rend() - last));
  facts = {second, fourth, nonzero, least, last != line.rend() ? end : facts.end};
}

// The same for all lines of all batches, laid out for vectorised loops.
struct Facts {
  std::vector<double> squares, fourths, count, quantum, end;

  LineFacts operator[](std::int64_t i) const {
    return {squares[i], fourths[i], count[i], quantum[i], end[i]};
  }
};

Facts facts_of(std::int64_t batches, const Factors& factors) {
  constexpr std::int64_t group = 64;
  constexpr std::int64_t chunk = 500;
  const std::int64_t groups = pieces(factors.lines, group);
  const std::vector<double> zeros(batches * factors.lines);
  Facts facts{zeros, zeros, zeros, zeros, zeros};
  parallel_for(batches * groups, [&](std::int64_t part) {
    const Lines lines =
        Lines{factors, part / groups, 0, factors.lines}.piece(part % groups * group, group);
    std::array<LineFacts, group> found;
    std::vector<double> buffer;
    for (std::int64_t at = 0; at < factors.depth; at += chunk) {
      const MatrixView view = lines.read_along(at, std::min(chunk, factors.depth - at), buffer);
      for (std::int64_t i = 0; i < lines.count; ++i) {
        add_facts(found[i], at, line_of(view, i), format_of(factors.tensor.dtype()));
      }
    }
    for (std::int64_t i = 0; i < lines.count; ++i) {
      facts.squares[lines.index() + i] = found[i].squares;
      facts.fourths[lines.index() + i] = found[i].fourths;
      facts.count[lines.index() + i] = found[i].count;
      facts.quantum[lines.index() + i] = found[i].quantum;
      facts.end[lines.index() + i] = found[i].end;
    }
  });
  return facts;
}

enum class Of : std::uint8_t { values, magnitudes };

// A row of a tile's sums, and what their running totals did from one chunk of terms to the next.
struct Paths {
  RowValues value;
  RowValues running;  // The totals after each chunk, added up.
  RowValues step_squares;
  double per_chunk;
};

class TileSums {
 public:
  TileSums(const Lines& a, const Lines& b, Of what)
      : rows_(a.count),
        width_(strip_width(b.count)),
        size_(pieces(b.count, width_) * rows_ * width_),
        totals_(3 * size_) {
    const std::int64_t depth = a.of.depth;
    const std::int64_t chunk = std::clamp<std::int64_t>(depth / 4, 32, depth_chunk);
    chunks_ = static_cast<double>(pieces(depth, chunk));
    std::vector<double> a_buffer;
    std::vector<double> b_buffer;
    Strip strip(chunk * width_);
    Strip steps(rows_ * width_);
    for (std::int64_t at = 0; at < depth; at += chunk) {
      const MatrixView left = a.read(at, std::min(chunk, depth - at), a_buffer);
      const MatrixView right = b.read(at, left.depth, b_buffer);
      if (what == Of::magnitudes) {
        for (std::vector<double>* buffer : {&a_buffer, &b_buffer}) {
          aligned_magnitudes(*buffer, format_of(a.of.tensor.dtype()), buffer->data());
        }
      }
      for (std::int64_t col = 0; col < b.count; col += width_) {
        pack(right, col, strip.data());
        multiply(left, strip.data(), width_, steps.data(), Into::replace);
        advance(steps.data(), rows_ * width_, totals_.data() + col * rows_, size_);
      }
    }
  }

  void read(std::int64_t row, std::int64_t count, Paths& paths) const {
    for (std::int64_t col = 0; col < count; col += width_) {
      const double* place = totals_.data() + col * rows_ + row * width_;
      std::copy_n(place, width_, &paths.value[col]);
      std::copy_n(place + size_, width_, &paths.running[col]);
      std::copy_n(place + 2 * size_, width_, &paths.step_squares[col]);
    }
    paths.per_chunk = 1 / chunks_;
  }

 private:
  void pack(const MatrixView& view, std::int64_t first, double* strip) const {
    const std::int64_t count = std::min(width_, view.rows - first);
    for (std::int64_t i = 0; i < view.depth; ++i) {
      const double* from = view.data + first * view.row_step + i * view.depth_step;
      if (view.row_step == 1) {
        std::copy_n(from, count, strip + i * width_);
      } else {
        for (std::int64_t j = 0; j < count; ++j) strip[i * width_ + j] = from[j * view.row_step];
      }
    }
  }

  HALFCHECK_VECTORISED
  static void advance(const double* steps, std::int64_t count, double* totals, std::int64_t size) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      totals[i] += steps[i];
      totals[size + i] += totals[i];
      totals[2 * size + i] += steps[i] * steps[i];
    }
  }

  std::int64_t rows_;
  std::int64_t width_;
  std::int64_t size_;
  Strip totals_;
  double chunks_ = 0;
};

// Sum::total() allows the drift of adding in order, and on top the noise of another order. One
// kernel has only one order, so the distance that the noise already covers is taken off. That
// noise comes from a total that wanders across binades, where an ulp averages under 3/4 of its
// most.
//
// Scales may be applied to the factors, to partial sums or to the total. Unless they are powers of
// two, each then rounds every term once more, and no sum is exact.
Estimate unscaled_total(Sum sum, const SumRules::Resolved& rules, double scale_roundings) {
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
Estimate loosest_total(const Paths& paths, int i, double magnitude, const LineFacts& a,
                       const LineFacts& b, const SumRules::Resolved& rules, double roundings) {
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
double least_error(const Paths& paths, int i, double magnitude, double least_count,
                   double epsilon) {
  const double rounding = epsilon * std::max(std::sqrt(paths.step_squares[i]), magnitude);
  const double error = std::max(least_count, 1.0) * rounding;
  const double if_inexact = rounding < lowest_bit(std::abs(paths.value[i])) ? 0 : error;
  return paths.value[i] != 0 ? if_inexact : 0;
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
        format_(format_of(a.tensor.dtype())),
        rules_(expect.contract()),
        output_(expect.output()) {
    const double terms = static_cast<double>(a.lines) * static_cast<double>(b.tensor.size());
    is_large_ = output_ != nullptr && terms > most_terms_of_small_product;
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
    std::optional<TileSums> sums;
    std::optional<TileSums> magnitudes;
    if (is_large_) sums.emplace(rows, cols, Of::values);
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
  void screen(const TileSums& sums, const std::optional<TileSums>& magnitudes, std::int64_t row,
              const Lines& rows, const Lines& cols, Estimate* found, RowValues& is_open) const {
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

    const FloatFormat format = format_of(output_->dtype());
    const double largest = format.max();
    RowValues gots;
    output_->read(output_index(rows, row, cols), std::span(gots).first(size));
#pragma omp simd
    for (int i = 0; i < size; ++i) {
      const double value = loosest.value[i];
      const double beyond =
          std::abs(gots[i] - value) - ElementRule::rounding_reach(value, gots[i], format);
      const double may_pass = beyond <= loosest.error[i] ? 1 : 0;
      const double is_between = beyond <= least[i] ? 0 : may_pass;
      is_open[i] = std::abs(value) + loosest.error[i] < largest ? is_between : 1;
    }
    for (int i = 0; i < size; ++i) found[i] = loosest[i];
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

}  // namespace

void expect_product(std::int64_t batches, const Factors& a, const Factors& b, Expectation& expect) {
  if (batches == 0 || a.lines == 0 || b.lines == 0) return;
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
