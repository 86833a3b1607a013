#pragma once

#include <vector>

#include "ops/common/indices.hpp"

// What embedding_bag and its two backward ops share.
namespace halfcheck {

// The dimensions, inputs, attributes and checks that all three have.
Op bag_op(std::string name);
Attribute mode_attribute();
inline Operand sample_weights_input() { return {"per_sample_weights", {"n"}, Role::value, true}; }

// The given lines, after ones that define `counts` (see unpadded_line), each entry's `bag`, and its
// `rows` of weight.
formula::Formula bag_formula(const std::vector<std::string>& lines);
// Lines that define `slot`, which is `bag` or else -1 for padding; each bag's `size`; and for
// mode=max, `member` and each bag's `largest` values.
std::vector<std::string> bag_mode_lines();

// Random values in ragged bags, and values that trip a max: negative, tied, NaN in the padding row.
std::vector<Pattern> bag_patterns();
// Cases of those patterns: every width, index type, attribute and limit, with the given settings.
void add_bag_cases(CaseList& list, std::string_view settings);
// Rows wider than those that each mode is given.
void add_wide_bag_cases(CaseList& list);
void add_max_cases(CaseList& list);

// Each way to lay the inputs out that is not the default, at once.
inline constexpr std::string_view other_bag_layout = "include_last_offset=true,index=i32,offset=1";

// Bags of equal length, but for the last.
void fill_even_offsets(InputBuilder& in);

class Bags {
 public:
  explicit Bags(const Problem& problem);

  std::int64_t count() const { return std::ssize(starts_) - 1; }
  std::int64_t bag_of(std::int64_t entry) const;
  std::int64_t row_of(std::int64_t entry) const { return indices_.integer(entry); }
  bool is_padding(std::int64_t row) const { return row == padding_; }
  // The entries of a bag that are not padding.
  std::vector<std::int64_t> members(std::int64_t bag) const;
  // For each column, the first member with the largest value; `undefined` if any is NaN.
  std::vector<std::int64_t> winners(std::int64_t bag, const Tensor& table) const;
  static constexpr std::int64_t nobody = -1;
  static constexpr std::int64_t undefined = -2;

  double sample_weight(std::int64_t entry) const {
    return weights_ != nullptr ? weights_->at(entry) : 1;
  }

 private:
  const Tensor& indices_;
  const Tensor* weights_;
  std::int64_t padding_;
  std::vector<std::int64_t> starts_;
};

}  // namespace halfcheck
