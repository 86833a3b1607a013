#include "ops/common/logits.hpp"

#include <array>

#include "ops/common/contract_patterns.hpp"
#include "ops/common/row_patterns.hpp"

namespace halfcheck {
namespace {

// A power of two, so that a kernel may scale it by log2(e) without error or overflow.
double largest_scale(const Cell& cell) {
  return power_of_two(std::min(std::ilogb(cell.format.max()), 100));
}

double normal(const Cell& cell) { return by_row(cell, {3, 1, 0.125, 6}) * normal_cell(cell); }

double flat(const Cell& cell) { return by_row(cell, {0, -2, 5, 0.75}); }

double shifted(const Cell& cell) {
  const double level = by_row(cell, {200, -200, -1e5, 14, -24, 1000, -12000, 60000});
  return saturated(level + 2 * normal_cell(cell), cell);
}

double extreme(const Cell& cell) {
  const double top = largest_scale(cell);
  if (cell.row % 4 == 2) return cell.draw().sign() * top;
  return -std::min(by_row(cell, {top, 256, 0, 0x1p20}), top);
}

double dominant(const Cell& cell) {
  return is_chosen_col(cell) ? by_row(cell, {120, 100, 12, 30, 80, 6}) : normal_cell(cell);
}

double sparse(const Cell& cell) { return is_sparse_term(cell, 16) ? normal_cell(cell) : -128; }

// One logit leads, at the row's end or its start. Up to four faint ones share a pair, a block or a
// thread's stride with it, where a 16-bit sum loses them. Together they just move its probability
// past the midpoint below 1, so that none can be lost unseen.
double faint(const Cell& cell) {
  const auto last = static_cast<std::uint64_t>(cell.cols - 1);
  const std::uint64_t distance = cell.row % 2 == 0 ? last - cell.col : cell.col;
  if (distance == 0) return 0;
  std::array<std::uint64_t, 4> places = {
      1, std::bit_floor(last), std::max<std::uint64_t>(3 * std::bit_floor(last / 3), 1), last};
  if (std::ranges::count(places, distance) == 0) return -128;
  std::ranges::sort(places);
  const auto count = static_cast<double>(std::ranges::unique(places).begin() - places.begin());
  const double step = (cell.format.bits() == 16 ? cell.format : formats::f16).epsilon();
  return std::log(1.125 * step / 4 / count);
}

double ramp(const Cell& cell) {
  const double along = static_cast<double>(cell.col) / static_cast<double>(cell.cols);
  return by_row(cell, {24, -24, 160, 2}) * along;
}

bool is_masked(const Cell& cell) {
  const std::int64_t kept = 1 + cell.row_draw().below(std::min<std::int64_t>(cell.cols, 40));
  if (cell.row % 16 == 7) return true;
  if (cell.row % 3 == 0) return cell.col < cell.cols - kept;
  if (cell.row % 3 == 1) return cell.col >= kept;
  return cell.col != kept - 1 && cell.draw().sign() < 0;
}

double masked(const Cell& cell) {
  if (!is_masked(cell)) return 2 * normal_cell(cell) - by_row(cell, {0, 16});
  return cell.format.has_infinity() && cell.row % 5 != 4 ? -infinity : -largest_scale(cell);
}

}  // namespace

std::vector<RowPattern> logit_rows() {
  return {{"normal", normal},
          {"flat", flat},
          {"shifted", shifted},
          {"extreme", extreme},
          {"dominant", dominant},
          {"sparse", sparse},
          {"faint", faint},
          {"ramp", ramp},
          {"masked", masked},
          {"specials", normal_or_special},
          {"special_ends", special_ends}};
}

std::vector<Pattern> logit_patterns(const std::function<void(InputBuilder&)>& finish) {
  std::vector<Pattern> patterns;
  for (const RowPattern& row : logit_rows()) {
    patterns.push_back({std::string(row.name), [=](InputBuilder& in) {
                          in.fill("x", row.value);
                          if (finish) finish(in);
                        }});
  }
  return joined(std::move(patterns), contract_logit_patterns(finish));
}

RowCases logit_cases() {
  return {.patterns = {"normal", "flat", "shifted", "extreme", "dominant", "sparse", "ramp",
                       "masked", "specials"},
          .longest = {"flat", "shifted", "dominant", "sparse", "masked", "specials"},
          .large = {"normal", "shifted", "dominant", "faint", "masked", "special_ends"}};
}

}  // namespace halfcheck
