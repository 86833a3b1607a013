#pragma once

#include <cstdint>
#include <string_view>

namespace halfcheck::ptx {

// A stretch of a PTX file.
struct Excerpt {
  std::string_view file;
  std::string_view text;
  std::uint32_t line = 1;
};

struct Token {
  enum class Kind : std::uint8_t { end, word, directive, number, string, punctuation };

  Kind kind = Kind::end;
  std::string_view text;  // A directive keeps its dot, and a string its quotes.
  std::uint32_t line = 0;
};

// Reads tokens one ahead. Every error throws CannotRun with the line.
class Lexer {
 public:
  explicit Lexer(const Excerpt& excerpt);

  const Token& peek() const { return next_; }
  bool at(Token::Kind kind) const { return next_.kind == kind; }
  bool at(std::string_view text) const { return next_.text == text; }

  Token take();
  bool take(std::string_view text);
  void expect(std::string_view text);
  std::string_view expect(Token::Kind kind, std::string_view what);
  std::uint64_t integer();
  // At a '{', passes its matching '}' without making tokens. Returns the end of the '}'.
  const char* skip_braces();

  [[noreturn]] void fail(std::string_view expected) const;

 private:
  char ahead(std::size_t distance = 0) const;
  bool skip_comment();
  void skip_string();
  void skip_word(Token::Kind kind);
  void scan();

  Excerpt excerpt_;
  std::size_t position_ = 0;
  std::uint32_t line_;
  Token next_;
};

}  // namespace halfcheck::ptx
