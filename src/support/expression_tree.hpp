#pragma once

#include "support/expression.hpp"

// The parsed form of an Expression, for its own source files only.
namespace halfcheck::expression_tree {

// clang-format off
enum class Operation : std::uint8_t {
  literal, name, has, choose, logical_or, logical_and, logical_not,
  bit_or, bit_xor, bit_and, bit_not, bit_width, bit_ceil, shift_left, shift_right,
  equal, unequal, less, less_equal, greater, greater_equal,
  add, subtract, multiply, divide, remainder, cdiv, min, max, square_root,
};
// clang-format on

struct Node {
  Operation operation;
  Value constant;  // A literal's value, or a name.
  std::vector<std::shared_ptr<const Node>> operands;
  std::size_t begin = 0;  // Its place in the text that was parsed.
  std::size_t end = 0;
  int depth = 1;
};

using NodePointer = std::shared_ptr<const Node>;

NodePointer parse(std::string_view text);

}  // namespace halfcheck::expression_tree
