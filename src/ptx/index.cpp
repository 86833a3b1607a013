#include "ptx/index.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "ptx/target.hpp"

namespace halfcheck::ptx {
namespace {

bool is_library_path(std::string_view path) {
  constexpr auto marks = std::to_array<std::string_view>(
      {"/bin/../", "/usr/include/", "/usr/local/cuda", "/nvidia/cu", "/triton/language/"});
  return std::ranges::any_of(
      marks, [&](std::string_view mark) { return path.find(mark) != std::string_view::npos; });
}

}  // namespace

Index::Index(std::string name, std::string text) : name_(std::move(name)), text_(std::move(text)) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (text_.starts_with(byte_order_mark)) text_.erase(0, byte_order_mark.size());
  Lexer lexer({.file = name_, .text = text_});
  lexer.expect(".version");
  lexer.expect(Token::Kind::number, "a version");
  while (!lexer.at(Token::Kind::end)) {
    if (lexer.take(".target")) {
      target_ = read_target(lexer).arch;
    } else if (lexer.take(".address_size")) {
      lexer.expect("64");
    } else if (lexer.take(".file")) {
      read_file(lexer);
    } else {
      read_item(lexer);
    }
  }
}

const Index::Item* Index::find(std::string_view name, Kind kind) const {
  const auto found = items_.find(name);
  return found != items_.end() && found->second.kind == kind ? &found->second : nullptr;
}

std::vector<std::string> Index::entries() const {
  std::vector<std::string> names;
  for (const auto& [name, item] : items_) {
    if (item.kind == Kind::entry) names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

SourceLine Index::source_line(std::uint64_t file, std::uint32_t line) const {
  const auto found = files_.find(file);
  if (found == files_.end()) return {};
  return {found->second.file, line, found->second.in_library};
}

void Index::read_file(Lexer& lexer) {
  const std::uint64_t number = lexer.integer();
  const std::string_view quoted = lexer.expect(Token::Kind::string, "a file name");
  const std::string_view path = quoted.substr(1, quoted.size() - 2);
  files_[number] = {.file = path, .in_library = is_library_path(path)};
  while (lexer.take(",")) lexer.integer();
}

// An item ends at a ';', or with the braces of a function or a debug section.
void Index::read_item(Lexer& lexer) {
  if (!lexer.at(Token::Kind::directive)) lexer.fail("a directive");
  const Token first = lexer.peek();
  const bool is_section = lexer.at(".section");
  Kind kind = Kind::variable;
  std::vector<std::string_view> names;
  bool expects_name = true;
  const char* end = nullptr;
  for (int depth = 0; end == nullptr;) {
    if (lexer.at("{")) {
      const char* after = lexer.skip_braces();
      if (is_section || kind != Kind::variable) end = after;
      continue;
    }
    const Token token = lexer.take();
    if (token.text == ".entry") kind = Kind::entry;
    if (token.text == ".func") kind = Kind::function;
    if (token.text == "(") ++depth;
    if (token.text == ")") --depth;
    if (token.text == "," && depth == 0 && kind == Kind::variable) expects_name = true;
    if (token.kind == Token::Kind::word && depth == 0 && std::exchange(expects_name, false)) {
      names.push_back(token.text);
    }
    if (token.text == ".pragma" && kind != Kind::variable) {
      while (!lexer.take(";")) lexer.take();
    }
    if (token.text != ";") continue;
    if (kind != Kind::variable || first.text == ".alias") return;
    end = token.text.end();
  }
  for (const std::string_view name : names) {
    items_.insert_or_assign(name, Item{kind, {name_, {first.text.begin(), end}, first.line}});
  }
}

}  // namespace halfcheck::ptx
