#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ptx/lexer.hpp"
#include "ptx/syntax.hpp"

namespace halfcheck::ptx {

// Where each function and variable of a PTX file is. Nothing is parsed until it is needed.
class Index {
 public:
  enum class Kind : std::uint8_t { entry, function, variable };
  struct Item {
    Kind kind;
    Excerpt excerpt;
  };

  Index(std::string name, std::string text);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;

  const std::string& name() const { return name_; }
  int target() const { return target_; }
  // Null for a name that is absent, or a function that is only declared.
  const Item* find(std::string_view name, Kind kind) const;
  std::vector<std::string> entries() const;
  SourceLine source_line(std::uint64_t file, std::uint32_t line) const;

 private:
  void read_file(Lexer& lexer);
  void read_item(Lexer& lexer);

  std::string name_;
  std::string text_;
  int target_ = 0;
  std::unordered_map<std::string_view, Item> items_;
  std::map<std::uint64_t, SourceLine> files_;
};

}  // namespace halfcheck::ptx
