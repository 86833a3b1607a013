#include "ptx/outline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace halfcheck::ptx {
namespace {

// ".param .align 8 .b8 name[16]" or ".param .u64 .ptr .global name".
Parameter read_parameter(Lexer& lexer, std::uint64_t after = 0) {
  Parameter parameter;
  std::uint64_t alignment = 1;
  while (!lexer.at(",") && !lexer.at(")") && !lexer.at(";")) {
    const Token token = lexer.take();
    // After the type, it is that of what a pointer points to.
    if (token.text == ".align" && parameter.type.empty()) {
      alignment = std::max<std::uint64_t>(lexer.integer(), 1);
    } else if (token.text == "[" && lexer.at(Token::Kind::number)) {
      const std::uint64_t count = lexer.integer();
      parameter = {fmt::format("{}[{}]", parameter.type, count), parameter.bytes * count};
    } else if (token.kind == Token::Kind::directive && token.text.size() > 2) {
      // A type's width follows its first letter.
      std::uint64_t bits = 0;
      std::from_chars(token.text.begin() + 2, token.text.end(), bits);
      if (bits > 0) parameter = {std::string(token.text), bits / 8};
      alignment = std::max(alignment, bits / 8);
    }
  }
  parameter.offset = (after + alignment - 1) / alignment * alignment;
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
  for (std::uint64_t end = 0; !lexer.take(")"); lexer.take(",")) {
    if (lexer.at(";")) lexer.fail("a parameter");
    const Parameter& parameter = parameters.emplace_back(read_parameter(lexer, end));
    end = parameter.offset + parameter.bytes;
  }
  return parameters;
}

Resources resources_of(const Index& index, const Index::Item& entry) {
  Resources found;
  std::vector<const Index::Item*> pending{&entry};
  std::set<const Index::Item*> seen;
  while (!pending.empty()) {
    Lexer lexer(pending.back()->excerpt);
    pending.pop_back();
    // An array that is .extern is the dynamic shared memory.
    while (!lexer.at(Token::Kind::end) && !lexer.at(".extern")) {
      const Token token = lexer.take();
      if (token.text == ".shared") found.shared_bytes += read_parameter(lexer).bytes;
      if (token.text == ".maxntid" || token.text == ".reqntid") {
        found.most_threads = lexer.integer();
        while (lexer.take(",")) found.most_threads *= lexer.integer();
      }
      if (token.kind != Token::Kind::word || token.text.starts_with('%')) continue;
      for (const Index::Kind kind : {Index::Kind::variable, Index::Kind::function}) {
        const Index::Item* const item = index.find(token.text, kind);
        if (item != nullptr && seen.insert(item).second) pending.push_back(item);
      }
    }
  }
  return found;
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
