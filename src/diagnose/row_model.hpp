#pragma once

#include <span>

#include "ops/case.hpp"

namespace halfcheck {

// Whether the op's sums have terms of one sign and end in a mean, a root or a divisor.
bool normalises(const Op& op);

// An op along rows in f64, but for its sums, which a hypothesis supplies. No verdict rests on it.
class RowModel {
 public:
  using Add = std::function<double(std::span<const double> terms)>;
  struct Adders {
    Add values;   // For a sum of the inputs or their products, as in a mean.
    Add weights;  // For a sum of squares or exponentials.
  };

  static bool covers(const Op& op);
  explicit RowModel(const Problem& problem);

  // Rows give equal shares of the output. Each of a matmul's elements is one, and so is a
  // loss that is reduced to one value.
  std::int64_t rows() const { return is_reduced_ ? 1 : rows_; }
  std::int64_t length() const { return length_; }
  std::vector<double> outputs(std::int64_t row, const Adders& add) const;

  static double exact_sum(std::span<const double> terms);

 private:
  std::vector<double> read(std::string_view input, std::int64_t row) const;
  std::vector<double> products(std::int64_t output) const;
  std::vector<double> of_row(std::int64_t row, const Adders& add) const;
  std::vector<double> of_logits(std::int64_t row, const Adders& add) const;
  std::vector<double> of_squares(std::int64_t row, const Adders& add) const;

  const Problem& problem_;
  const std::string& op_;
  std::int64_t rows_;
  std::int64_t length_;
  bool is_reduced_;
};

}  // namespace halfcheck
