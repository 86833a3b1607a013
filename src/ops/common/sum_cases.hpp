#pragma once

#include "inputs/sum_patterns.hpp"
#include "ops/case_list.hpp"
#include "ops/common/lengths.hpp"
#include "ops/input_builder.hpp"

// Inputs and cases for every op that adds up terms.
namespace halfcheck {

// Which term of which sum an input element is.
struct SumPlace {
  std::int64_t position;
  std::int64_t length;
  std::int64_t lane;
};

using PlaceOf = std::function<SumPlace(const Cell&)>;

inline SumPlace along_row(const Cell& cell) { return {cell.col, cell.cols, cell.row}; }

// An element whose position is not within its length belongs to no sum, and is filled with noise.
class SumInputs {
 public:
  SumInputs(InputBuilder& in, const SumPattern& pattern) : in_(in), pattern_(pattern) {}

  void terms(const std::string& name, const PlaceOf& place) const;
  void factors(const std::string& name, const PlaceOf& place) const;

 private:
  void fill(const std::string& name, const PlaceOf& place, double (*value)(const SumSite&)) const;

  InputBuilder& in_;
  const SumPattern& pattern_;
};

// One Pattern for each SumPattern.
std::vector<Pattern> summing_patterns(
    const std::function<void(InputBuilder&, const SumInputs&)>& fill);

// Those that add_large_cases() runs: one for each kind of fault.
inline const std::vector<std::string_view> large_sum_patterns = {
    "normal",        "cancelling", "last_bits",   "near_midpoint",
    "huge_partials", "tail_terms", "tail_factors"};

// One case of a sum, for an op to give a shape to.
struct SumCase {
  std::int64_t length;
  // Hints for an op with many sums: how many to put side by side, and how many such groups.
  std::int64_t width;
  std::int64_t groups;
};

// Every pattern at lengths where kernels change course. `settings` spells the op's shape. Narrow
// sums and lost terms are also hunted at each of swept_lengths(longest_swept).
void add_sum_cases(CaseList& list, const std::function<std::string(const SumCase&)>& settings,
                   std::int64_t longest_swept = any_length);

// A short ladder with each kind of fault once, for an op to cross with each further attribute or
// layout, since kernels take another path for each. `but_not` names a pattern that can show nothing
// there.
void add_essential_sum_cases(CaseList& list,
                             const std::function<std::string(const SumCase&)>& settings,
                             std::string_view but_not = "");

// Subnormal terms. add_sum_cases() leaves these out where they are below f32's normal range too,
// since products and atomic adds may flush them. A plain sum may not, and adds them itself.
void add_subnormal_cases(CaseList& list,
                         const std::function<std::string(const SumCase&)>& settings);

}  // namespace halfcheck
