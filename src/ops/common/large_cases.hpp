#pragma once

#include "ops/case_list.hpp"

// Cases in which every dimension is large at once. Only there do kernels take their main paths:
// full tiles, deep pipelines, and blocks that loop over their work.
namespace halfcheck {

// Over two waves of an H100's 132 blocks, by a common hidden size; and the same, ragged.
inline constexpr std::int64_t aligned_rows = 272;
inline constexpr std::int64_t aligned_cols = 4096;
inline constexpr std::int64_t ragged_rows = 269;
inline constexpr std::int64_t ragged_cols = 4099;

// Shapes and options are spelled as in a case's id.
struct LargeCases {
  // The first must give distinct outputs, so that a wrong index shows. It runs at every shape under
  // every option. The others run under the first option.
  std::vector<std::string_view> patterns;
  std::vector<std::string> shapes;  // At least an aligned one and a ragged one.
  // Each value of each attribute, and each optional input.
  std::vector<std::string> options = {""};
  // Other proportions, for the first pattern under the first option.
  std::vector<std::string> other_shapes;
};

void add_large_cases(CaseList& list, const LargeCases& cases);

// For ops with `rows` and `cols`.
void add_large_row_cases(CaseList& list, std::vector<std::string_view> patterns,
                         std::vector<std::string> options = {""});
// For ops with a flat `n`.
void add_large_flat_cases(CaseList& list, std::vector<std::string_view> patterns,
                          std::vector<std::string> options = {""});

}  // namespace halfcheck
