#include "ops/common/reduction_cases.hpp"

#include "inputs/values.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/row_cases.hpp"

namespace halfcheck {
namespace {

double spike(const Cell& cell, double power) {
  const auto wanted = static_cast<int>(power * std::ilogb(static_cast<double>(cell.cols)));
  return full_significand(cell.draw(), cell.format) *
         power_of_two(std::min(wanted, std::ilogb(cell.format.max()) - 1));
}

// Two terms a row keep the bound tight at any length. One stands where loops and blocks end.
double edges(const Cell& cell, double power) {
  const std::int64_t last = cell.cols - 1;
  const std::int64_t top = std::int64_t{1} << std::ilogb(static_cast<double>(cell.cols));
  const auto places =
      std::to_array<std::int64_t>({last, 0, top - 1, top, last - last % 8, last - last % 256 - 1});
  const bool is_set = cell.col == places.at(cell.row % places.size()) ||
                      cell.col == cell.row_draw().below(cell.cols);
  return is_set ? spike(cell, power) : 0;
}

// Squares leave the dtype, and so does their sum, while the norm fits.
double large(const Cell& cell) {
  const double top = std::min(cell.format.max(), 0x1p60);
  if (cell.col == cell.cols / 2) return top / 4;
  return normal_cell(cell) * top / 4 / std::sqrt(static_cast<double>(cell.cols));
}

// Some squares leave the dtype, while their mean fits.
double large_spread(const Cell& cell) {
  return normal_cell(cell) * std::sqrt(std::min(cell.format.max(), 0x1p80) / 2);
}

// Many squares vanish in the dtype.
double small(const Cell& cell) {
  const double least = std::max(cell.format.min_subnormal(), 0x1p-100);
  return normal_cell(cell) * std::sqrt(least) * (cell.row % 2 == 0 ? 0.25 : 2);
}

// An integer as large as leaves the row's sum exact, though not the sum of its squares. Above 2,048
// a sound running mean would err by as much as the row's spread.
std::int64_t level_limit(const Cell& cell) {
  const auto in_format =
      static_cast<std::int64_t>(std::min(cell.format.max_exact_integer(), 2048.0));
  return std::clamp<std::int64_t>((1 << 23) / cell.cols, 4, in_format);
}

double level(const Cell& cell) {
  const std::int64_t most = level_limit(cell) - 2;
  const Draw draw = cell.row_draw();
  return draw.sign() * static_cast<double>((most - draw.below(most / 2)) | 1);
}

// The odd integers just under a power of two. Their squares are high in a binade, where the
// rounding of their sum most often survives the division by the length.
double constant_row(const Cell& cell) {
  const auto top = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(level_limit(cell)));
  return cell.row_draw().sign() * static_cast<double>(top - 1 - 2 * (cell.row % (top / 4)));
}

double outlier(const Cell& cell) {
  return level(cell) + (cell.col == cell.random.at(cell.row, 2).below(cell.cols) ? 1 : 0);
}

double shifted(const Cell& cell) { return level(cell) + static_cast<double>(cell.draw().below(2)); }

// Sorted rows give each block another mean, which a merge of partial variances must account for.
double ramp(const Cell& cell) {
  return (1 + cell.row_draw().uniform()) * 8 * static_cast<double>(cell.col) /
         static_cast<double>(cell.cols);
}

// Two opposite terms, whose variance is just short of a value of the dtype and low in its binade.
// Only there does a truncating store err by more than a long row's sound sum may.
double short_of_step(const Cell& cell) {
  if (cell.cols < 2 || cell.col < cell.cols - 2) return 0;
  const double half_freedom = static_cast<double>(cell.cols - 1) / 2;
  const double first = round_to(saturated(std::sqrt(half_freedom), cell), cell.format);
  double best = 0;
  double highest = 0;
  for (int step = 0; step < 1 << std::min(cell.format.fraction_bits, 6); ++step) {
    const double term = neighbour(first, step, cell.format);
    const double variance = term * term / half_freedom;
    const double fraction = std::fmod(variance * cell.format.per_ulp(variance), 1);
    if (variance < 1 || fraction <= highest || fraction > 0.98) continue;
    best = term;
    highest = fraction;
  }
  return cell.col % 2 == 0 ? best : -best;
}

// One end of the row holds a term whose square any narrow sum rounds down by almost half a step.
// At the other end, a faint term lifts the result a quarter of a step past a midpoint. For a
// variance, each has its negative beside it.
template <bool IsVariance>
double tipped(const Cell& cell) {
  const std::int64_t from_lead = cell.row % 2 == 0 ? cell.cols - 1 - cell.col : cell.col;
  const std::int64_t from_end = std::min(from_lead, cell.cols - 1 - from_lead);
  if (from_end > (IsVariance ? 1 : 0)) return 0;
  const double scale = power_of_two(std::ilogb(static_cast<double>(cell.cols)) / 2);
  const double lead = midpoint_root(cell.format) * scale;
  const double sign = from_end == 0 ? 1 : -1;
  if (from_lead == from_end) return sign * lead;
  const double half_freedom = static_cast<double>(cell.cols - 1) / 2;
  const double result = IsVariance ? lead * lead / half_freedom : lead;
  const double step = cell.format.ulp(result);
  const double midpoint = (std::floor(result / step + 0.5) + 0.5) * step;
  const double squares = IsVariance ? midpoint * half_freedom : midpoint * midpoint;
  return sign * std::sqrt(squares - lead * lead + scale * scale * cell.format.epsilon() / 4);
}

void add_shape_cases(CaseList& list) {
  list.standard("normal", "rows=0,cols=8");
  list.standard("normal", "rows=3,cols=0");
  list.standard("normal", "rows=66001,cols=3");
  list.standard("normal", "rows=9,cols=264,offset=1");
  for (const int cols : {9, 64, 257}) list.standard("diagonal", "rows={0},cols={0}", cols);
  list.standard("diagonal", "rows=65,cols=1031,offset=1");
  for (const int cols : {1024, 2051, 8200}) list.standard("edges", "rows=24,cols={}", cols);
  list.standard("edges", "rows=12,cols=520,offset=1");
  list.standard("edges", "rows=6,cols=65549");
  list.standard("infinity", "rows=6,cols=264,offset=1");
  for (const std::string_view special : {"nan", "infinity"}) {
    list.standard(special, "rows=6,cols=4101");
    list.standard(special, "rows=2,cols=65537");
  }
  list.full("normal", "rows=4096,cols=4096");
  list.full("edges", "rows=24,cols=1048579");
}

// Squares do not cancel, so the ladder of plain sums does not suit them.
void add_square_cases(CaseList& list, std::string_view large_pattern,
                      std::string_view tipped_pattern) {
  add_shape_cases(list);
  for (const std::int64_t cols : swept_lengths())
    list.standard(tipped_pattern, "rows=2,cols={}", cols);
  list.smoke("normal", "rows=48,cols=31");
  for (const int cols : {1, 2, 8, 33, 128, 255, 769, 4096}) {
    list.standard("normal", "rows=24,cols={}", cols);
  }
  for (const std::string_view pattern : {large_pattern, std::string_view("small")}) {
    list.smoke(pattern, "rows=16,cols=5");
    list.standard(pattern, "rows=8,cols=256");
    list.standard(pattern, "rows=4,cols=1032,offset=1");
    list.standard(pattern, "rows=4,cols=4099");
    list.standard(pattern, "rows=1,cols=66000");
  }
  list.standard("wide_range", "rows=128,cols=5");
  list.standard("nan", "rows=18,cols=41");
  list.standard("infinity", "rows=18,cols=41");
  for (const int cols : {17, 200, 4099}) list.standard("tail_terms", "rows=5,cols={}", cols);
  add_large_row_cases(list, {"normal", "edges", large_pattern, tipped_pattern, "tail_terms"},
                      {"", "offset=1"});
}

}  // namespace

std::vector<Pattern> reduction_patterns(double spike_power) {
  const auto pattern = [](std::string name, CellValue value) {
    return Pattern{std::move(name),
                   [cell_value = std::move(value)](InputBuilder& in) { in.fill("x", cell_value); }};
  };
  // Each column counts in just one row, so none can be lost or doubled unseen.
  const auto diagonal = [=](InputBuilder& in) {
    in.fill("x", [&, rows = in["rows"]](const Cell& cell) {
      return cell.col % rows == cell.row ? spike(cell, spike_power) : 0;
    });
  };
  return joined(
      summing_patterns([](InputBuilder&, const SumInputs& sums) { sums.terms("x", along_row); }),
      {{"diagonal", diagonal},
       pattern("edges", [=](const Cell& cell) { return edges(cell, spike_power); }),
       pattern("large", large),
       pattern("large_spread", large_spread),
       pattern("small", small),
       pattern("constant", constant_row),
       pattern("outlier", outlier),
       pattern("shifted", shifted),
       pattern("short_of_step", short_of_step),
       pattern("tipped_norm", tipped<false>),
       pattern("tipped_variance", tipped<true>),
       pattern("ramp", ramp)});
}

std::string row_sum_settings(const SumCase& sum) {
  return fmt::format("rows={},cols={}", sum.width * sum.groups, sum.length);
}

void add_row_sum_cases(CaseList& list) {
  add_sum_cases(list, row_sum_settings);
  if (list.format().min_normal() == formats::f32.min_normal()) {
    add_subnormal_cases(list, row_sum_settings);
  }
  add_shape_cases(list);
  for (const std::string_view pattern : {"cancelling", "sparse", "huge_partials"}) {
    list.standard(pattern, "rows=4,cols=2056,offset=1");
  }
  add_large_row_cases(list, large_sum_patterns, {"", "offset=1"});
}

void add_norm_cases(CaseList& list) {
  add_square_cases(list, "large", "tipped_norm");
  for (const int cols : {258, 2056, 70001}) list.standard("ones", "rows=3,cols={}", cols);
  if (list.format().min_normal() > formats::f32.min_normal()) {
    add_subnormal_cases(list, row_sum_settings);
  }
}

void add_variance_cases(CaseList& list) {
  add_square_cases(list, "large_spread", "tipped_variance");
  for (const int correction : {1, 0}) {
    for (const std::string_view pattern : {"constant", "outlier", "shifted"}) {
      list.add(correction == 1 ? Size::smoke : Size::standard, pattern,
               fmt::format("rows=32,cols=31,correction={}", correction));
      list.standard(pattern, "rows=16,cols={},correction={}", 264 + 3 * correction, correction);
    }
    list.standard("constant", "rows=16,cols={},correction={}", 1272 - 3 * correction, correction);
    list.standard("constant", "rows=16,cols={},correction={}", 5112 - correction, correction);
    list.standard("ramp", "rows=4,cols=4099,correction={}", correction);
  }
  list.standard("shifted", "rows=12,cols=1032");
  list.standard("constant", "rows=8,cols=74999");
  list.standard("ramp", "rows=1,cols=70001");
  for (const int cols : {2056, 4099, 4104, 65544})
    list.standard("short_of_step", "rows=1,cols={}", cols);
  for (const int correction : {0, 2, 5}) {
    for (const int cols : {1, 3, 8}) {
      list.standard("normal", "rows=16,cols={},correction={}", cols, correction);
    }
  }
  list.standard("normal", "rows=4,cols=4099,correction=2000");
  add_large_row_cases(list, {"normal", "ramp"}, {"correction=0"});
  list.standard("short_of_step", "rows={},cols={}", aligned_rows, aligned_cols);
  list.standard("short_of_step", "rows={},cols={}", ragged_rows, ragged_cols);
}

}  // namespace halfcheck
