#include "ptx/outline.hpp"

#include <fmt/core.h>

#include <charconv>

namespace halfcheck::ptx {
namespace {

// ".param .align 8 .b8 name[16]" or ".param .u64 .ptr .global name".
Parameter read_parameter(Lexer& lexer) {
  Parameter parameter;
  while (!lexer.at(",") && !lexer.at(")")) {
    const Token token = lexer.take();
    if (token.text == "[" && lexer.at(Token::Kind::number)) {
      const std::uint64_t count = lexer.integer();
      parameter = {fmt::format("{}[{}]", parameter.type, count), parameter.bytes * count};
    } else if (token.kind == Token::Kind::directive && token.text.size() > 2) {
      // A type's width follows its first letter.
      std::uint64_t bits = 0;
      std::from_chars(token.text.begin() + 2, token.text.end(), bits);
      if (bits > 0) parameter = {std::string(token.text), bits / 8};
    }
  }
  return parameter;
}

bool is_in_device_memory(const Index::Item& variable) {
  Lexer lexer(variable.excerpt);
  while (!lexer.at(Token::Kind::word)) {
    if (lexer.at(".global") || lexer.at(".const")) return true;
    lexer.take();
  }
  return false;
}

}  // namespace

std::vector<Parameter> parameters_of(const Index::Item& entry) {
  Lexer lexer(entry.excerpt);
  while (!lexer.take(".entry")) lexer.take();
  lexer.take();
  std::vector<Parameter> parameters;
  if (!lexer.take("(")) return parameters;
  for (; !lexer.take(")"); lexer.take(",")) parameters.push_back(read_parameter(lexer));
  return parameters;
}

std::set<std::string> variables_used(const Index& index, const std::vector<std::string>& entries) {
  std::vector<const Index::Item*> pending;
  for (const std::string& name : entries) {
    if (const Index::Item* entry = index.find(name, Index::Kind::entry)) pending.push_back(entry);
  }
  std::set<const Index::Item*> called;
  std::set<std::string> used;
  while (!pending.empty()) {
    Lexer lexer(pending.back()->excerpt);
    pending.pop_back();
    while (!lexer.at(Token::Kind::end)) {
      const std::string_view name = lexer.take().text;
      const Index::Item* variable = index.find(name, Index::Kind::variable);
      if (variable != nullptr && is_in_device_memory(*variable)) used.emplace(name);
      const Index::Item* function = index.find(name, Index::Kind::function);
      if (function != nullptr && called.insert(function).second) pending.push_back(function);
    }
  }
  return used;
}

bool has_instruction(std::string_view text, std::string_view start) {
  Lexer lexer({.text = text});
  while (!lexer.at(Token::Kind::end)) {
    if (lexer.take().text.starts_with(start)) return true;
  }
  return false;
}

}  // namespace halfcheck::ptx
