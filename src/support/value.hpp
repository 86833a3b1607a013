#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace halfcheck {

// A dimension, an attribute or an expression's result. std::monostate is JSON's null.
using Value = std::variant<std::monostate, bool, std::int64_t, double, std::string>;
using Values = std::map<std::string, Value, std::less<>>;

inline bool is_null(const Value& value) { return std::holds_alternative<std::monostate>(value); }

// The shortest spelling that parse_value reads back; text has no quotes.
std::string to_text(const Value& value);

// null, true, false, an integer or a real number; anything else is text.
Value parse_value(std::string_view text);

// Booleans count as 0 and 1. Both throw InputError for a value of another kind.
std::int64_t to_integer(const Value& value);
double to_real(const Value& value);

}  // namespace halfcheck
