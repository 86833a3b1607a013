#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace halfcheck {

// Markup. Text gets into it only through html(), which escapes it.
struct Html {
  std::string markup;

  void operator+=(const Html& more) { markup += more.markup; }
};

std::string as_markup(std::string_view text);
inline const std::string& as_markup(const Html& piece) { return piece.markup; }

template <class Number>
  requires std::is_arithmetic_v<Number>
Number as_markup(Number number) {
  return number;
}

// html("<b>{}</b>", name): a literal pattern, filled with text, numbers and other Html.
template <class... Parts>
Html html(const char* pattern, const Parts&... parts) {
  return {fmt::format(fmt::runtime(pattern), as_markup(parts)...)};
}

}  // namespace halfcheck
