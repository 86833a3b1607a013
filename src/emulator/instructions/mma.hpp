#pragma once

#include <vector>

#include "emulator/inspect/hooks.hpp"
#include "emulator/instructions/access.hpp"
#include "emulator/tensor_core/product.hpp"

// What mma, wmma and wgmma share.
namespace halfcheck::emulator {

// The leftmost of the instruction's remaining types.
Element take_element(Decoder& d);
// The type of a register that holds such elements.
Type register_type(Element element);
void require_arch(Decoder& d, int arch);
// Refuses types that do not go together, or that the architecture lacks. `types` has d, a, b and c.
ProductForm complete_form(Decoder& d, ProductForm types, Unit unit, unsigned k);

// Registers in the order of ProductTiles. A, C and D may have several strips of 16 rows.
struct Fragments {
  std::vector<Operand> d;
  std::vector<Operand> a;
  std::vector<Operand> b;
  std::vector<Operand> c;
};

void emit_product(Decoder& d, const ProductForm& form, Fragments fragments);
Step& emit_for_whole_warp(Decoder& d, Code code, std::vector<Operand> operands);
inline void copy_tile(const Instruction& instruction, Warp& warp, Tile& to, const Tile& from) {
  if (warp.block().tracer != nullptr) [[unlikely]]
    note_move(instruction, warp, 0, &to, &from, sizeof(Tile));
  to = from;
}
// Also counts the work towards the step budget, so that an endless loop still ends in seconds.
void run_product(Warp& warp, const ProductForm& form, const ProductTiles& tiles);

}  // namespace halfcheck::emulator
