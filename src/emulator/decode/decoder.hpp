#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "emulator/decode/draft.hpp"
#include "emulator/emulator.hpp"
#include "formats/float_format.hpp"

namespace halfcheck::emulator {

class KernelBuilder;
struct Symbol;

// One routine, compiled for each host instruction set.
struct Code {
  Run baseline = nullptr;
  Run avx2 = baseline;
};

struct Address {
  Operand base;
  std::uint64_t offset = 0;  // Turns the base into a generic address.
  Space space = Space::generic;
};

// Turns one PTX instruction into steps. An opcode's function takes the modifiers and operands
// that it understands, and the instruction is refused if any are left.
class Decoder {
 public:
  using Names = std::initializer_list<std::string_view>;

  Decoder(KernelBuilder& kernel, const ptx::Statement& statement);
  void decode();

  KernelBuilder& kernel() const { return kernel_; }
  const EmulatorOptions& options() const;
  [[noreturn]] void refuse(std::string_view why) const;

  // Modifiers, in any order.
  bool take(std::string_view modifier);
  std::optional<unsigned> take_any(Names names);  // Its position among the names.
  unsigned take_one(Names names);
  // Where order matters: the leftmost modifier that is one of the names.
  unsigned take_leftmost(Names names);
  std::array<unsigned, 3> take_matrix_shape();  // .m16n8k16
  Type take_type();
  Type take_type(std::initializer_list<Type> allowed);
  Type peek_type() const;
  Space take_space();
  unsigned take_vector_size();
  std::optional<Rounding> take_rounding();

  // Operands. A register wider than the type is narrowed or extended as PTX prescribes.
  std::size_t operand_count() const { return statement_.operands.size(); }
  const ptx::Term& term(std::size_t position);
  Operand source(std::size_t position, Type type) { return source(term(position), type); }
  Operand source(const ptx::Term& term, Type type);
  Operand destination(std::size_t position, Type type) { return destination(term(position), type); }
  Operand destination(const ptx::Term& term, Type type);
  // "d" or "d|p". A missing p is discarded.
  std::pair<Operand, Operand> destination_pair(std::size_t position, Type type);
  // The elements of "{a, b}"; a single one needs no braces.
  std::span<const ptx::Term> elements(std::size_t position, std::size_t count);
  std::vector<Operand> sources(std::size_t position, Type type, std::size_t count);
  std::vector<Operand> destinations(std::size_t position, Type type, std::size_t count);
  Address address(std::size_t position, Space space);
  std::uint64_t immediate(std::size_t position);
  Symbol symbol(const ptx::Term& term);
  Operand constant(std::uint64_t bits, Type type);
  Operand temporary(Type type);

  // Steps. Each runs under the instruction's guard. The reference lasts until the next one.
  Step& emit(Code code, std::vector<Operand> operands);
  // d = code(a, b, ...), with the instruction's operands in order.
  Step& emit_simple(Code code, Type result, std::initializer_list<Type> sources);
  // Returns a temporary that holds the result.
  Operand compute(Code code, Type result, std::initializer_list<Operand> sources);
  Step& emit_access(Code code, std::vector<Operand> operands, const Address& address);
  // Runs once all live lanes of `members` have reached it.
  Step& emit_collective(Code code, std::vector<Operand> operands, Operand members);
  Step& emit_branch(std::size_t label);
  void emit_copy(Operand to, Operand from);
  // Branches around the steps that follow, which then need no guard. Returns the label to place.
  std::size_t branch_around();
  Run select(Code code) const;

 private:
  struct Epilogue {
    Code code;
    Operand to;
    Operand from;
  };

  Operand named_source(const ptx::Term& term, Type type);
  Operand register_of(const Symbol& symbol, const ptx::Term& term, Type type) const;

  KernelBuilder& kernel_;
  const ptx::Statement& statement_;
  std::vector<std::string_view> modifiers_;
  std::optional<Type> first_type_;
  std::optional<Operand> guard_;
  std::size_t operands_taken_ = 0;
  std::vector<Epilogue> epilogue_;
};

constexpr Operand written(Operand operand) {
  operand.written = true;
  return operand;
}

}  // namespace halfcheck::emulator
