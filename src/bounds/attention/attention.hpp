#pragma once

#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "bounds/expectation.hpp"

// softmax(scale * scores) v, and the log of its denominator. weight_bounds.hpp derives the bound.
//
// The queries of all heads are numbered in one sequence, as rows. A group is a range of rows that
// share their keys and values.
namespace halfcheck::attention {

// Consecutive keys, up to but not including `end`.
struct Run {
  std::int64_t first;
  std::int64_t end;
};

// Fills the span from the start of a row, or of a group's row-major matrix. It may be called on any
// thread, and until the Expectation has been judged.
template <class Element>
using Read = std::function<void(std::int64_t row_or_group, std::span<Element>)>;

// Scores that are dot products of exact queries and keys.
struct ProductScores {
  std::int64_t dim;
  FloatFormat format;
  Read<double> queries;  // The span may cover several rows.
  Read<double> keys;
};

// Any other scores.
using EstimatedScores = Read<Estimate>;

struct Operands {
  std::vector<std::int64_t> group_starts;  // Ends with the number of rows.
  std::int64_t kv_len = 0;
  std::int64_t value_dim = 0;
  FloatFormat format = formats::f32;  // What weights may be rounded to.
  double scale = 1;
  std::variant<EstimatedScores, ProductScores> scores;
  std::variant<Read<double>, Read<Estimate>> values;

  // The keys that a row sees, in order.
  std::function<std::span<const Run>(std::int64_t row)> seen;
  // Whether the mask marks the slots of a cache that are in use. Then a key that none of a group's
  // rows sees may hold anything, unless it comes before all that they see, as a window's past does.
  bool has_unused_keys = false;

  std::int64_t rows() const { return group_starts.back(); }
};

// [rows, value_dim]. A row that sees no key is unjudged, as kernels give it zeros or NaN.
void expect_output(Operands operands, Expectation& expect);
// [rows]. It does not read the values.
void expect_lse(Operands operands, Expectation& expect);

}  // namespace halfcheck::attention
