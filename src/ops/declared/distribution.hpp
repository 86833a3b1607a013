#pragma once

#include <map>
#include <optional>
#include <string>

#include "ops/input_builder.hpp"
#include "support/json_input.hpp"

namespace halfcheck {

// Why a case leaves no room for an input's values, and an expression that is too small.
struct Shortage {
  std::string message;
  std::string expression;
};

// What one input may hold, as docs/formula-cases.md defines it.
struct Distribution {
  enum class Kind : std::uint8_t {
    // Whatever the patterns choose, except NaN and infinity; then also negative values; then zero.
    finite,
    nonnegative,
    positive,
    normal,    // mean = 0, std = 1
    uniform,   // low = 0, high = 1
    constant,  // value
    every_value,
    // Here `high` is never reached, and about a quarter of the elements are `padding`, if given.
    integers,     // low = 0, high, padding
    distinct,     // low = 0, high, padding, per_row = false
    sorted,       // low = 0, high
    lengths,      // min = 1, max
    prefix_sums,  // total, max_step or both; min_step = 0
  };

  Kind kind = Kind::normal;
  // Each is an expression over the case's dimensions and attributes.
  std::map<std::string, std::string, std::less<>> parameters;

  static Distribution read(const JsonInput& json, const Op& op);

  bool follows_patterns() const { return kind <= Kind::positive; }
  // For such a kind, moves what a pattern has chosen to the nearest that is allowed.
  void confine(InputBuilder& in, const std::string& input) const;
  // Whether its values are still allowed when they are scaled toward zero.
  bool reaches_zero(const Case& recipe) const;
  bool gives_integers() const { return kind == Kind::constant || kind >= Kind::integers; }
  std::optional<Shortage> shortage(const Case& recipe, const Operand& input) const;
  void fill(InputBuilder& in, const std::string& input) const;
  // A power of two that it may give, as near 1 as can be. Such a factor keeps an exact sum exact.
  std::optional<double> exact_factor(const Case& recipe) const;
  // Throws InputError for stored indices that break its range or its order.
  void check(const Problem& problem, const std::string& input) const;
};

using Distributions = std::map<std::string, Distribution>;

// Bell-shaped floats, the whole range of a narrow integer, scales near 1, or both truth values.
void fill_ordinary(InputBuilder& in, const std::string& input);

// An expression that may name the op's dimensions and attributes. A number will do.
std::string read_expression(const JsonInput& json, const Op& op);

}  // namespace halfcheck
