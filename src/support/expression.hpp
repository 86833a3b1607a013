#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/errors.hpp"
#include "support/value.hpp"

namespace halfcheck {

// Gives a name's value, or nothing for a name that does not exist.
using Lookup = std::function<std::optional<Value>(std::string_view name)>;

// Every value that something can have, or nothing if there are too many to list.
using Outcomes = std::optional<std::set<Value>>;
using OutcomeLookup = std::function<Outcomes(std::string_view name)>;

namespace expression_tree {
struct Node;
}

// Overflow, division by zero or null as a number: the expression is sound, but not for these
// values.
struct ArithmeticError : InputError {
  using InputError::InputError;
};

// A C expression over named values, as manifests and op signatures write them. Integers are 64-bit
// and checked for overflow; `/` divides as in C; `?:`, `&&` and `||` evaluate lazily. Text stands
// in either kind of quotes, and compares with == and != only, as does null.
// Functions: cdiv, min, max, bit_width and bit_ceil (as in <bit>), and has(name), which is false
// where the name's value is null, unless the lookup itself answers for "has(name)".
// stride(x, 0) is a name, which the lookup gets in just that spelling.
// Parsing and evaluating throw InputError.
class Expression {
 public:
  explicit Expression(std::string text);

  Value evaluate(const Lookup& lookup) const;
  // Whether the value is true, or a number other than zero.
  bool holds(const Lookup& lookup) const;
  // Holds at least every value that evaluate() can give.
  Outcomes outcomes(const OutcomeLookup& lookup) const;

  const std::string& text() const { return text_; }
  // Each name once, in order of appearance.
  std::vector<std::string> names() const;
  // The constants that it holds.
  std::vector<Value> literals() const;
  // Each name that is compared with a text, and that text.
  std::vector<std::pair<std::string, std::string>> text_comparisons() const;
  // The operands of its outermost chain of &&; else itself.
  std::vector<Expression> conjuncts() const;

 private:
  std::string text_;
  std::shared_ptr<const expression_tree::Node> root_;
};

}  // namespace halfcheck
