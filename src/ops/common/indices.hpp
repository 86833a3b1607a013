#pragma once

#include <span>
#include <vector>

#include "bounds/expectation.hpp"
#include "bounds/row_sums.hpp"
#include "ops/common/sum_cases.hpp"

// What ops that gather and scatter rows share.
namespace halfcheck {

inline constexpr std::int64_t no_padding = -1;

Attribute padding_attribute();
std::int64_t padding_row(const Case& recipe);
// For a formula: which entries are not padding.
inline constexpr const char* unpadded_line =
    "counts = indices != (-1 if padding_idx is None else padding_idx % vocab)";

// Each throws InputError. `rows` names the dimension that the indices point into.
void check_table(const Case& recipe, std::string_view rows);
void check_indices(const Problem& problem, std::string_view rows);

// Random rows, always with the last and the first. One in four is the padding row, if there is one.
void fill_random_indices(InputBuilder& in, std::string_view rows);
// Fills `table` only where the indices point, so that a table of billions of elements costs
// nothing.
void fill_indexed_rows(InputBuilder& in, const std::string& table);

// Sends the entries to a few rows in turn, so that each of those rows is one long sum.
class HotRows {
 public:
  HotRows(InputBuilder& in, std::string_view rows);
  SumPlace place(std::int64_t entry, std::int64_t col, std::int64_t cols) const;

 private:
  std::int64_t entries_;
  std::int64_t hot_;
};

// Adds to the sums of output row `row` what `entries`, which point to it, bring.
using AddShares =
    std::function<void(std::int64_t row, std::span<const std::int64_t> entries, RowSums&)>;

// For an output whose rows each gather the shares of the indices that name them, in order, which
// kernels commonly do with atomic adds. `shares` has a row for each entry, or is null.
void expect_scatter(std::int64_t rows, std::int64_t width, const Tensor& indices,
                    const Tensor* shares, Expectation& expect, const AddShares& add_shares);

}  // namespace halfcheck
