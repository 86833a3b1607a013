#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ptx/dim3.hpp"
#include "ptx/types.hpp"

// PTX as written. Every string_view points into the Index that it was parsed from.
namespace halfcheck::ptx {

// An operand, or one value of an initialiser.
struct Term {
  enum class Kind : std::uint8_t {
    name,     // %r1, !p, table+8
    integer,  // -5, 0xFF
    f32,      // 0f3F800000
    f64,      // 0d3FF0000000000000, 1.5
    address,  // [%rd1+-8], [table], [64]
    vector,   // {%r1, %r2}
    list,     // (param0, param1)
    pair,     // %r1|%p1
  };

  Kind kind = Kind::name;
  bool negated = false;
  std::string_view name;
  std::uint64_t bits = 0;  // A number, or the offset from a name.
  std::vector<Term> parts;
};

// The bits of a number as a value of `type`, if it can be one.
std::optional<std::uint64_t> literal_bits(const Term& term, Type type);

// Bytes of a variable that hold part of another variable's address.
struct Relocation {
  std::size_t position = 0;
  unsigned bytes = 0;
  unsigned shift = 0;
  std::string_view target;
  std::uint64_t offset = 0;
};

struct Variable {
  std::string_view name;
  Space space = Space::reg;
  Type type = Type::b8;
  std::uint64_t alignment = 1;
  std::uint64_t bytes = 0;      // 0 for an array of no stated size.
  std::uint64_t registers = 0;  // The 8 of %r<8>.
  std::vector<std::byte> initial;
  std::vector<Relocation> relocations;
};

struct SourceLine {
  std::string_view file;  // Empty without line information.
  std::uint32_t line = 0;
  bool in_library = false;
};

// A line and column, in one place where its function was inlined. Number 0 stands for none.
struct Location {
  SourceLine source;
  std::uint32_t caller = 0;  // The number of an earlier one.
};

struct Statement {
  enum class Kind : std::uint8_t { instruction, label, branch_targets, scope };

  Kind kind = Kind::instruction;
  std::string_view name;  // The opcode with its modifiers, or the label.
  std::optional<Term> guard;
  std::vector<Term> operands;
  std::uint32_t ptx_line = 0;
  SourceLine source;  // Where it is in a library, the line that called it.
  std::uint32_t location = 0;
  std::vector<Variable> variables;  // Of a scope.
  std::vector<Statement> body;      // Of a scope.
};

struct Function {
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::optional<Dim3> required_block;
  std::optional<Dim3> largest_block;
  Statement body;
  std::vector<Location> locations;
};

}  // namespace halfcheck::ptx
