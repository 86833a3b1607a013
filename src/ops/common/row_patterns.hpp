#pragma once

#include "ops/input_builder.hpp"

// Values for rows, apart from any op, so that they can be laid along any axis of any input.
namespace halfcheck {

struct RowPattern {
  std::string_view name;
  CellValue value;
};

std::vector<RowPattern> logit_rows();
// For a variance or a mean square, to which `eps` is added.
std::vector<RowPattern> norm_rows(double eps);
// For a maximum, of values or of magnitudes, and for the top k.
std::vector<RowPattern> maximum_rows();

const CellValue& row_named(const std::vector<RowPattern>& rows, std::string_view name);

// Rows that lie wholly below any maximum that a kernel starts from, short of minus infinity.
double very_negative_row(const Cell& cell);
// Whole rows and aligned groups of zeros, of either sign.
double zero_groups(const Cell& cell);

}  // namespace halfcheck
