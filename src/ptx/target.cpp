#include "ptx/target.hpp"

#include <charconv>

#include "support/errors.hpp"

namespace halfcheck::ptx {

Target read_target(Lexer& lexer) {
  Target target;
  for (bool more = true; more; more = lexer.take(",")) {
    const std::string_view word = lexer.expect(Token::Kind::word, "a target");
    if (!word.starts_with("sm_")) continue;
    target.suffix.assign(std::from_chars(word.begin() + 3, word.end(), target.arch).ptr,
                         word.end());
  }
  return target;
}

std::optional<Target> target_of(std::string_view text) try {
  Lexer lexer({.text = text});
  if (!lexer.take(".version")) return std::nullopt;
  lexer.take();
  return lexer.take(".target") ? read_target(lexer) : Target{};
} catch (const CannotRun&) {
  return std::nullopt;
}

}  // namespace halfcheck::ptx
