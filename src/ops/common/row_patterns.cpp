#include "ops/common/row_patterns.hpp"

#include "inputs/values.hpp"
#include "ops/common/row_cases.hpp"

namespace halfcheck {
namespace {

double peak(const Cell& cell) {
  return is_chosen_col(cell) ? by_row(cell, {9, 40, -40, 300, -9}) : normal_cell(cell);
}

// The largest value comes many times, or the whole row is equal.
double tied(const Cell& cell) {
  const auto levels = static_cast<std::int64_t>(by_row(cell, {2, 5, 1, 17}));
  return by_row(cell, {1, -1, 3}) - static_cast<double>(cell.draw().below(levels)) / 4;
}

// Each row has its own binade. Its largest magnitude lies at an end of it, or at the significand
// where the largest value of fp4 or of fp8 does.
double scaled(const Cell& cell) {
  const double top = by_row(cell, {1, neighbour(2, -1, cell.format), 1.5, 1.75,
                                   neighbour(1, 1, cell.format), neighbour(1.75, 1, cell.format)});
  const double value = is_chosen_col(cell) ? top : cell.draw().uniform();
  return cell.draw().sign() * value * any_scale(cell.random.at(cell.row, 2), cell.format, 1);
}

}  // namespace

std::vector<RowPattern> maximum_rows() {
  return {{"peak", peak},
          {"tied", tied},
          {"negative", very_negative_row},
          {"zeros", zero_groups},
          {"scaled", scaled},
          {"specials", normal_or_special},
          {"special_ends", special_ends}};
}

const CellValue& row_named(const std::vector<RowPattern>& rows, std::string_view name) {
  return std::ranges::find(rows, name, &RowPattern::name)->value;
}

double very_negative_row(const Cell& cell) {
  const double level = by_row(cell, {-200, -0x1p21, -8, -200, -0x1p15, -0x1p-4, -1000});
  return level * (1 + (cell.row % 2 == 0 ? cell.draw().uniform() / 32 : 0));
}

double zero_groups(const Cell& cell) {
  const std::int64_t group = std::int64_t{16} << cell.row_draw().below(4);
  if (cell.row % 3 == 0) return cell.row % 2 == 0 ? 0.0 : -0.0;
  if (cell.row % 3 == 1) return cell.col / group % 2 == 0 ? 0 : normal_cell(cell);
  return is_chosen_col(cell) ? normal_cell(cell) : 0;
}

}  // namespace halfcheck
