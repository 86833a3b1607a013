#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formula/position.hpp"
#include "support/value.hpp"

namespace halfcheck::formula {

struct Syntax {
  enum class Form : std::uint8_t {
    literal,      // `value`.
    name,         // `text`.
    unary,        // The operator is `text`.
    binary,       // The same.
    conditional,  // If true, test, if false.
    call,         // Of the function `text`. `x.f(a)` is f(x, a).
    keyword,      // An argument `text=part`.
    attribute,    // `part.text`.
    subscript,    // The object, and then what stands between the brackets.
    slice,        // Start, stop and step, each None if left out.
    ellipsis,
    list,  // A tuple too.
  };

  Form form;
  Position position;
  std::string text;
  std::vector<Syntax> parts;
  Value value;
  int depth = 1;
};

struct Line {
  std::vector<Syntax> targets;  // Names. None for a blank line or a comment.
  Syntax value;
};

// Throws Mistake.
Line parse_line(std::string_view text, int number);

}  // namespace halfcheck::formula
