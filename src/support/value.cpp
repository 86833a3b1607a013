#include "support/value.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

template <class Number>
bool parse_whole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

}  // namespace

std::string to_text(const Value& value) {
  return std::visit(
      []<class T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return "null";
        } else {
          return fmt::format("{}", held);
        }
      },
      value);
}

Value parse_value(std::string_view text) {
  const std::string lower = lowercase(text);
  if (lower == "null") return {};
  if (lower == "true" || lower == "false") return lower == "true";
  if (std::int64_t integer = 0; parse_whole(text, integer)) return integer;
  if (double real = 0; parse_whole(text, real)) return real;
  return std::string(text);
}

std::int64_t to_integer(const Value& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return *integer;
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && *real == std::trunc(*real) && std::abs(*real) < 0x1p63) {
    return static_cast<std::int64_t>(*real);
  }
  throw InputError(fmt::format("expected a 64-bit integer, got '{:.80}'", to_text(value)));
}

double to_real(const Value& value) {
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (is_null(value) || std::holds_alternative<std::string>(value)) {
    throw InputError(fmt::format("expected a number, got '{:.80}'", to_text(value)));
  }
  return static_cast<double>(to_integer(value));
}

}  // namespace halfcheck
