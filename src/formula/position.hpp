#pragma once

#include <string>

#include "support/errors.hpp"

namespace halfcheck::formula {

// In a formula's text, counted from 1.
struct Position {
  int line = 0;
  int column = 0;
};

// A mistake in a formula. Formula adds the place and the line's text, and throws InputError.
struct Mistake : InputError {
  Mistake(Position where, const std::string& message) : InputError(message), position(where) {}

  Position position;
};

}  // namespace halfcheck::formula
