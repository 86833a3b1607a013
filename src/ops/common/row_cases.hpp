#pragma once

#include <span>

#include "ops/case_list.hpp"
#include "ops/input_builder.hpp"

// Inputs and cases for ops that scale each row by its own statistics.
namespace halfcheck {

// `value`, or the format's largest where it does not fit.
inline double saturated(double value, const Cell& cell) {
  return std::clamp(value, -cell.format.max(), cell.format.max());
}

// The choice for this cell's row, taking each in turn.
inline double by_row(const Cell& cell, std::initializer_list<double> choices) {
  return std::data(choices)[cell.row % std::ssize(choices)];
}

// One column a row: the last, then the first, then any.
bool is_chosen_col(const Cell& cell);

// Whether a sparse row has a term here: at both ends, and in about `pairs` pairs of neighbours.
bool is_sparse_term(const Cell& cell, std::int64_t pairs);

// NaN, infinity or minus infinity in every other row, so that a leak into its neighbours shows.
double normal_or_special(const Cell& cell);

// The same in a row's last element or its first, which a masked load reads for the tail of that row
// or of the one before.
bool is_special_end(const Cell& cell);
double special_ends(const Cell& cell);

// A value just above 1 whose square a 16-bit format rounds down by almost half a step.
double midpoint_root(const FloatFormat& format);

struct RowCases {
  // Each is run in every band of widths. "normal" and "sparse" must be among them. The op must also
  // have "faint", which is run at each of swept_lengths(), and "special_ends".
  std::vector<std::string_view> patterns;
  // Those that are also run on rows of more than 65,535 columns.
  std::vector<std::string_view> longest;
  // Those that are also run on many wide rows, "normal" first.
  std::vector<std::string_view> large;
  // Settings that the cases take in turn, so that each meets every pattern and every band.
  std::vector<std::string_view> options = {""};
  // Further ones for the large cases.
  std::vector<std::string> large_options;
};

void add_row_cases(CaseList& list, const RowCases& cases);

}  // namespace halfcheck
