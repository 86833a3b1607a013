#include "ptx/lexer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::ptx {
namespace {

using Kind = Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
         c == '%';
}

Kind kind_starting_with(char c) {
  if (c == '"') return Kind::string;
  if (c == '.') return Kind::directive;
  if (is_digit(c)) return Kind::number;
  return is_word_character(c) ? Kind::word : Kind::punctuation;
}

}  // namespace

Lexer::Lexer(const Excerpt& excerpt) : excerpt_(excerpt), line_(excerpt.line) { scan(); }

Token Lexer::take() {
  if (at(Kind::end)) fail("more text");
  const Token token = next_;
  scan();
  return token;
}

bool Lexer::take(std::string_view text) {
  if (!at(text)) return false;
  scan();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!take(text)) fail(fmt::format("'{}'", text));
}

std::string_view Lexer::expect(Kind kind, std::string_view what) {
  if (!at(kind)) fail(what);
  return take().text;
}

std::uint64_t Lexer::integer() {
  std::string_view digits = next_.text;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  int base = 10;
  if (digits.size() > 1 && digits[0] == '0') {
    const char letter = static_cast<char>(digits[1] | ' ');
    base = 8;
    if (letter == 'x') base = 16;
    if (letter == 'b') base = 2;
    if (base != 8) digits.remove_prefix(2);
  }
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc{} || end != digits.end()) fail("an integer");
  scan();
  return value;
}

const char* Lexer::skip_braces() {
  for (std::size_t depth = 1; depth > 0;) {
    if (position_ >= excerpt_.text.size()) fail("a '}' to match this");
    const char c = excerpt_.text[position_];
    if (c == '"') {
      skip_string();
    } else if (c != '/' || !skip_comment()) {
      line_ += c == '\n' ? 1 : 0;
      depth += c == '{' ? 1 : 0;
      depth -= c == '}' ? 1 : 0;
      ++position_;
    }
  }
  const char* end = excerpt_.text.data() + position_;
  scan();
  return end;
}

void Lexer::fail(std::string_view expected) const {
  const std::string found =
      at(Kind::end) ? "the end" : fmt::format("'{}'", printable(next_.text.substr(0, 60)));
  throw CannotRun(fmt::format("{}: cannot read PTX line {}: expected {}, found {}", excerpt_.file,
                              next_.line, expected, found));
}

char Lexer::ahead(std::size_t distance) const {
  return position_ + distance < excerpt_.text.size() ? excerpt_.text[position_ + distance] : '\0';
}

bool Lexer::skip_comment() {
  if (ahead() != '/' || (ahead(1) != '/' && ahead(1) != '*')) return false;
  const std::string_view rest = excerpt_.text.substr(position_);
  if (ahead(1) == '/') {
    position_ += std::min(rest.find('\n'), rest.size());
    return true;
  }
  const std::string_view comment = rest.substr(0, std::min(rest.find("*/", 2), rest.size()) + 2);
  line_ += static_cast<std::uint32_t>(std::ranges::count(comment, '\n'));
  position_ += comment.size();
  return true;
}

void Lexer::skip_string() {
  for (++position_; ahead() != '"'; position_ += ahead() == '\\' ? 2 : 1) {
    if (ahead() == '\0' || ahead() == '\n') fail("a closing quote after this");
  }
  ++position_;
}

// An opcode keeps its dots, while ".reg.b32" is two directives. Both may hold "::".
void Lexer::skip_word(Kind kind) {
  const bool is_decimal = kind == Kind::number && (ahead(1) | ' ') != 'x';
  for (char last = excerpt_.text[position_++];; last = excerpt_.text[position_++]) {
    const char c = ahead();
    const bool exponent_sign = is_decimal && (last | ' ') == 'e' && (c == '-' || c == '+');
    if (c == ':' && ahead(1) == ':') {
      ++position_;
    } else if (!is_word_character(c) && !exponent_sign && (c != '.' || kind == Kind::directive)) {
      return;
    }
  }
}

void Lexer::scan() {
  while (position_ < excerpt_.text.size()) {
    const char c = ahead();
    if (static_cast<unsigned char>(c) <= ' ') {
      line_ += c == '\n' ? 1 : 0;
      ++position_;
    } else if (!skip_comment()) {
      break;
    }
  }
  const std::size_t start = position_;
  const Kind kind = start < excerpt_.text.size() ? kind_starting_with(ahead()) : Kind::end;
  if (kind == Kind::string) {
    skip_string();
  } else if (kind == Kind::punctuation) {
    ++position_;
  } else if (kind != Kind::end) {
    skip_word(kind);
  }
  next_ = {kind, excerpt_.text.substr(start, position_ - start), line_};
}

}  // namespace halfcheck::ptx
