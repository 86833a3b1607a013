#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "emulator/program.hpp"

namespace halfcheck::emulator {

// What the passes over a draft may do with a step.
enum class Role : std::uint8_t { other, copy, product, sum, difference };

// An Instruction whose registers and branch target are still numbers.
struct Step : Instruction {
  std::vector<Operand> arguments;
  std::optional<Operand> condition;
  Origin origin;
  Role role = Role::other;
  std::array<Run, 3> fused{};  // Of a product, sum or difference: ab + c, ab - c and c - ab.
  bool removed = false;
};

struct VirtualRegister {
  std::uint8_t lane_bytes = 0;
  bool is_temporary = false;  // Lives within one PTX instruction, so a guarded write defines it.
};

// A kernel between decoding and register allocation. A branch's offset is the number of a label.
struct Draft {
  std::vector<Step> steps;
  std::vector<VirtualRegister> registers;
  std::vector<Constant> constants;
  std::vector<std::size_t> labels;  // The step that each stands before.
};

// Replaces each register that only ever holds one constant, such as a parameter, by the constant.
void propagate_constants(Draft& draft);

// Contracts a product with the one sum that uses it, in straight-line code.
void fuse_products(Draft& draft);

// Adds steps that tell the Inspector of results that are infinite or NaN.
void screen_results(Draft& draft);

// Fills in the program's code, operands and constants. Registers whose lives do not overlap share
// a row, which keeps a block's registers in the host's cache.
void assemble(Draft draft, Program& program);

}  // namespace halfcheck::emulator
