#include "inputs/values.hpp"
#include "ops/common/moments.hpp"
#include "ops/common/row_patterns.hpp"

namespace halfcheck {
namespace {

// One element of x, as its row's level and spread, and how many spreads it is from that level.
struct Sample {
  double level;
  double spread;
  double offset;
};

using Sampler = Sample (*)(const Cell&, double eps);

// Neighbours get the same draw and opposite signs, so that the row's mean never wanders.
Draw pair_draw(const Cell& cell) { return cell.random.at(cell.index - cell.col % 2); }
double pair_sign(const Cell& cell) { return (cell.col % 2 == 0 ? 1 : -1) * pair_draw(cell).sign(); }

Sample normal(const Cell& cell, double) {
  return {by_row(cell, {0.5, 0, -3}), by_row(cell, {1, 3, 0.25, 1}), normal_cell(cell)};
}

Sample sparse(const Cell& cell, double) {
  const double term = pair_sign(cell) * full_significand(pair_draw(cell), cell.format);
  return {0, 1, is_sparse_term(cell, std::min<std::int64_t>(16 + cell.cols / 32, 256)) ? term : 0};
}

// Integers at a level as high as leaves a long row's sound mean accurate. So few are one off it
// that the level is thousands of deviations, where f32 cannot tell E[x^2] from E[x]^2. The
// longest rows stay nearer, as the error allowed to their mean would hide everything.
Sample far_mean(const Cell& cell, double) {
  const double ratio = cell.cols < 8192 ? 4096 : cell.cols < 16384 ? 2048 : 128;
  const auto cols = static_cast<double>(cell.cols);
  const double most =
      std::min(std::clamp(0x1p22 / cols, 16.0, ratio), cell.format.max_exact_integer() - 1);
  const double level = std::floor(most * (1 - cell.row_draw().uniform() / 4));
  const auto pairs = static_cast<std::int64_t>(cols / 2 * (most / ratio) * (most / ratio));
  return {level * by_row(cell, {1, -1}), 1, is_sparse_term(cell, pairs) ? pair_sign(cell) : 0};
}

// As many pairs of 1 and -1 as put the scale nearest a midpoint of a 16-bit format, just above 8.
// A kernel that stores the scale there errs by as much as it can.
Sample midpoint_scale(const Cell& cell, double eps) {
  const std::int64_t most = cell.cols / 128;
  if (cell.col / 2 >= most) return {0, 1, 0};
  const double step = 8 * std::max(cell.format.epsilon(), formats::f16.epsilon());
  const auto from_midpoint = [&](std::int64_t pairs) {
    const double variance = 2 * static_cast<double>(pairs) / static_cast<double>(cell.cols);
    return std::abs(std::fmod(1 / std::sqrt(variance + eps) / step, 1) - 0.5);
  };
  std::int64_t best = most;
  for (std::int64_t pairs = most; pairs > std::max<std::int64_t>(most - 16, 0); --pairs)
    best = from_midpoint(pairs) < from_midpoint(best) ? pairs : best;
  return {0, 1, cell.col / 2 < best ? pair_sign(cell) : 0};
}

// Two opposite terms, at the row's end or its start, make up nearly all of the variance, and any
// narrow sum that holds one rounds it by as much as it can. The faint rest show the scale's error.
Sample faint(const Cell& cell, double) {
  const std::int64_t distance = cell.row % 2 == 0 ? cell.cols - 1 - cell.col : cell.col;
  if (distance < 2) return {0, 16, (distance == 0 ? 1 : -1) * midpoint_root(cell.format)};
  // In the longest rows that is barely past the bound, so that only a few of them show it.
  const bool is_long = cell.cols > 16384;
  const double term =
      pair_sign(cell) * (1 + pair_draw(cell).uniform()) * (is_long ? 0x1p-12 : 0x1p-10);
  return {0, 16, is_sparse_term(cell, is_long ? 400 : 32) ? term : 0};
}

Sample constant_row(const Cell& cell, double) {
  const double level =
      by_row(cell, {1, 0, -1, 32}) * full_significand(cell.row_draw(), cell.format);
  return {level / 8, 0.125, 0};
}

// The variance is near eps, or with an eps of 0, near the bottom of the range.
Sample near_eps(const Cell& cell, double eps) {
  const double root = std::max(std::sqrt(eps), 0x1p-30);
  const double spread = root * by_row(cell, {0.5, 0.125, 1, 4});
  return {0, std::max(spread, 4 * cell.format.min_subnormal()), normal_cell(cell)};
}

// Sums and squares leave f16's range. Wider formats stop where the scale's cube still fits f32.
Sample huge(const Cell& cell, double) {
  const double top = std::min(cell.format.max(), 0x1p32);
  return {by_row(cell, {top / 4, 0}), top / 6, normal_cell(cell)};
}

// One channel far above the rest, as transformers' activations have.
Sample outlier(const Cell& cell, double) {
  return {0, 1, is_chosen_col(cell) ? by_row(cell, {400, -3000, 60}) : normal_cell(cell)};
}

// Each block has another mean, which a merge of partial variances must account for.
Sample ramp(const Cell& cell, double) {
  const double along = static_cast<double>(cell.col) / static_cast<double>(cell.cols);
  return {0, 1, 4 * along - 2 + normal_cell(cell) / 4};
}

Sample specials(const Cell& cell, double) { return {0, 1, normal_or_special(cell)}; }

// Every fourth special value is left to the gradient.
bool is_gradient_turn(const Cell& cell) { return cell.row % 16 >= 12; }

Sample ends(const Cell& cell, double) {
  return {0, 1, is_gradient_turn(cell) ? normal_cell(cell) : special_ends(cell)};
}

// The gradient has a mean and follows x, so that both of the sums in the result matter.
double gradient(const Sample& x, const Cell& cell, bool is_sparse) {
  if (is_sparse && x.offset == 0) return 0;
  const double along = std::isfinite(x.offset) ? std::clamp(x.offset, -2.0, 2.0) : 0;
  return saturated(x.spread * (normal_cell(cell) + 0.5 + along / 2), cell);
}

double weight(const Cell& cell) {
  const Draw draw = cell.draw();
  if (cell.col % 61 == 13) return 0;
  return (cell.col % 8 == 5 ? -1 : 1) * full_significand(draw, cell.format) *
         (draw.sign() > 0 ? 1 : 0.5);
}

CellValue values_of(Sampler sample, double eps) {
  return [=](const Cell& cell) {
    const auto [level, spread, offset] = sample(cell, eps);
    return std::isfinite(offset) ? saturated(level + spread * offset, cell) : offset;
  };
}

Pattern pattern(std::string name, Sampler sample) {
  return {std::move(name), [=](InputBuilder& in) {
            const double eps = in.problem().real("eps");
            const auto fill_if_any = [&](const std::string& input, const CellValue& value) {
              if (in.problem().op->find_input(input) != nullptr) in.fill(input, value);
            };
            in.fill("x", values_of(sample, eps));
            in.fill("weight", weight);
            fill_if_any("bias", [&](const Cell& cell) {
              return normal_cell(cell) * (sample == faint ? 0x1p-10 : 1);
            });
            const Random of_x = in.random("x");
            fill_if_any("grad", [&](const Cell& cell) {
              const Cell in_x{cell.index, cell.row, cell.col, cell.cols, cell.format, of_x};
              if (sample == specials && cell.row % 6 == 3 && is_chosen_col(cell))
                return double{NAN};
              if (sample == ends && is_gradient_turn(cell) && is_special_end(cell))
                return double{NAN};
              return gradient(sample(in_x, eps), cell,
                              sample == sparse || sample == faint || sample == midpoint_scale);
            });
          }};
}

// Results leave f16's range. Wider formats stop where no product on the way leaves f32's.
void fill_huge_weight(InputBuilder& in) {
  pattern("normal", normal).fill(in);
  in.fill("weight",
          [](const Cell& cell) { return weight(cell) * std::min(cell.format.max() / 2, 0x1p32); });
}

// Only the last two columns may show these.
void fill_special_weight(InputBuilder& in) {
  pattern("normal", normal).fill(in);
  in.fill("weight",
          [](const Cell& cell) { return cell.col == cell.cols - 1 ? NAN : weight(cell); });
  if (!in.problem().has("bias")) return;
  in.fill("bias", [](const Cell& cell) {
    return cell.col == cell.cols - 2 ? INFINITY : normal_cell(cell);
  });
}

}  // namespace

std::vector<RowPattern> norm_rows(double eps) {
  const auto row = [=](std::string_view name, Sampler sample) {
    return RowPattern{name, values_of(sample, eps)};
  };
  return {row("sparse", sparse),
          row("far_mean", far_mean),
          row("constant", constant_row),
          row("near_eps", near_eps),
          row("huge", huge),
          row("outlier", outlier),
          row("ramp", ramp),
          row("specials", specials),
          row("midpoint_scale", midpoint_scale),
          row("faint", faint),
          {"special_ends", special_ends}};
}

std::vector<Pattern> norm_patterns() {
  return {pattern("normal", normal),     pattern("sparse", sparse),
          pattern("far_mean", far_mean), pattern("constant", constant_row),
          pattern("near_eps", near_eps), pattern("huge", huge),
          pattern("outlier", outlier),   pattern("ramp", ramp),
          pattern("specials", specials), pattern("midpoint_scale", midpoint_scale),
          pattern("faint", faint),       {"huge_weight", fill_huge_weight},
          pattern("special_ends", ends), {"special_weight", fill_special_weight}};
}

void add_norm_cases(CaseList& list, const std::vector<std::string_view>& options) {
  add_row_cases(
      list, {.patterns = {"normal", "sparse", "far_mean", "constant", "near_eps", "huge", "outlier",
                          "ramp", "specials"},
             .longest = {"sparse", "huge", "specials"},
             .large = {"normal", "sparse", "far_mean", "near_eps", "huge", "special_ends"},
             .options = options,
             .large_options = {fmt::format("{},eps=0.3", options.front())}});
  for (const int cols : {17, 1032})
    list.standard("special_weight", "rows=3,cols={},{}", cols, options.front());
  for (const std::string_view option : options) {
    for (const std::string_view eps : {"0", "1e-12", "1e-6", "0.3"}) {
      list.standard("near_eps", "rows=8,cols=72,eps={},{}", eps, option);
    }
    list.standard("near_eps", "rows=2,cols=4100,eps=1e-12,{}", option);
    list.standard("far_mean", "rows=16,cols=24,{}", option);
    // In a format with f32's range, no result can overflow unless the formula itself may.
    if (!option.starts_with("with=weight") || list.format().max() > formats::f16.max()) continue;
    for (const int cols : {33, 264, 4099})
      list.standard("huge_weight", "rows=3,cols={},{}", cols, option);
  }
  // With a weight the outputs are distinct, so statistics can judge where the worst case is loose.
  for (const int cols : {1500, 3000, 4104}) {
    list.standard("far_mean", "rows=4,cols={},with=weight", cols);
  }
  // In a short row the error allowed to the mean hides the faint terms.
  for (const int cols : {6, 12, 24, 48, 96, 192}) list.standard("normal", "rows=16,cols={}", cols);
  // The sum behind the mean, which `faint` leaves at zero.
  for (const int cols : {384, 12288, 32000, 49152})
    list.standard("far_mean", "rows=1,cols={},with=weight", cols);
  // Short enough, in its octave, for a rounding to bf16 to outweigh Welford's worst case.
  list.standard("faint", "rows=2,cols=37888,with=weight");
  list.standard("sparse", "rows=3,cols=65544,with=weight");
  list.standard("midpoint_scale", "rows=4,cols=8200,with=weight");
  list.standard("midpoint_scale", "rows=1,cols=65544,with=weight");
}

}  // namespace halfcheck
