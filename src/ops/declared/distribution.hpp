#pragma once

#include <map>
#include <string>

#include "ops/input_builder.hpp"
#include "support/json_input.hpp"

namespace halfcheck {

// How one input of a declared op is filled. Each parameter is an expression over the case's
// dimensions and attributes.
struct Distribution {
  enum class Kind : std::uint8_t { normal, uniform, integers, constant, every_value };

  Kind kind = Kind::normal;
  std::string first = "0";   // The mean, the lowest value or the constant.
  std::string second = "1";  // The deviation, or the limit that values stay below.

  bool only_at_ends = false;  // Zero but for the first and last element of each row.

  static Distribution read(const JsonInput& json, const Op& op);
  void fill(InputBuilder& in, const std::string& input) const;
};

using Distributions = std::map<std::string, Distribution>;

// An expression that may name the op's dimensions and attributes. A number will do.
std::string read_expression(const JsonInput& json, const Op& op);

}  // namespace halfcheck
