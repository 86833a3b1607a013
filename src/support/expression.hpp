#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/value.hpp"

namespace halfcheck {

// Gives a name's value, or nothing for a name that does not exist.
using Lookup = std::function<std::optional<Value>(std::string_view name)>;

// A C expression over named values, as manifests and op signatures write them. Integers are 64-bit
// and checked for overflow; `/` divides as in C; `?:`, `&&` and `||` evaluate lazily.
// Functions: cdiv, min, max, and has(name), which is false where the name's value is null.
// Parsing and evaluating throw InputError.
class Expression {
 public:
  explicit Expression(std::string text);

  Value evaluate(const Lookup& lookup) const;

  const std::string& text() const { return text_; }
  std::vector<std::string> names() const;

 private:
  struct Node;
  std::string text_;
  std::shared_ptr<const Node> root_;
};

}  // namespace halfcheck
