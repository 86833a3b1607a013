#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "emulator/decode/decoder.hpp"

namespace halfcheck::emulator {

struct Opcode {
  std::string_view name;
  void (*decode)(Decoder&);
};

// Each file of this folder ends with the table of its opcodes.
using Opcodes = std::span<const Opcode>;
Opcodes integer_opcodes();
Opcodes bit_opcodes();
Opcodes float_opcodes();
Opcodes approximate_opcodes();
Opcodes compare_opcodes();
Opcodes convert_opcodes();
Opcodes move_opcodes();
Opcodes load_store_opcodes();
Opcodes atomic_opcodes();
Opcodes async_copy_opcodes();
Opcodes collective_opcodes();
Opcodes matrix_move_opcodes();
Opcodes mma_opcodes();
Opcodes wmma_opcodes();
Opcodes wgmma_opcodes();
Opcodes control_opcodes();

// Integers and floats share opcodes such as `add`, and `type` picks between them.
const Opcode* find_opcode(std::string_view name, std::optional<Type> type);

// Pieces that several files use.
inline void do_nothing(const Instruction& /*instruction*/, Warp& /*warp*/) {}
// For an .aligned instruction, whose result is undefined once a lane has exited.
void require_whole_warp(const Instruction& instruction, const Warp& warp);
Code predicate_copy();
Code predicate_not();
Code predicate_logic(unsigned and_or_xor);
void emit_equality(Decoder& d, Operand result, Operand a, Operand b);  // Of 32-bit values.
// Extends or truncates a value of type `from` to the 32 or 64 bits of a row of type `to`.
Code integer_cast(Type from, Type to);
// Joins two or four values, the first in the lowest bits.
void emit_pack(Decoder& d, Operand to, Type type, std::span<const Operand> parts);
void emit_unpack(Decoder& d, std::span<const Operand> parts, Operand from, Type type);
void decode_approximate_divide(Decoder& d, bool full_range);
void decode_approximate_reciprocal(Decoder& d);
void decode_approximate_root(Decoder& d);
std::optional<Operand> special_register(Decoder& d, std::string_view name);
// Hints and orderings, which cannot change what a sequentially consistent machine computes.
void take_cache_hints(Decoder& d, std::size_t policy_position);
bool take_memory_order(Decoder& d);
// vprintf and __assertfail. Returns false for any other name.
bool emit_system_call(Decoder& d, std::string_view name, std::span<const Symbol> bindings);

}  // namespace halfcheck::emulator
