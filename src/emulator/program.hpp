#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ptx/syntax.hpp"

namespace halfcheck::emulator {

using ptx::Space;
using ptx::Type;

using Mask = std::uint32_t;  // A bit for each lane.
constexpr unsigned warp_size = 32;
constexpr Mask all_lanes = ~Mask{0};

enum class Bank : std::uint8_t { registers, constants, staging };

// A register or constant for all 32 lanes: a row of 32-bit or 64-bit values, or a predicate's
// Mask. A narrower value lies in the low bits, and the bits above it mean nothing.
struct Operand {
  std::uint32_t offset = 0;  // In its bank. While decoding, the register's or constant's number.
  Bank bank = Bank::registers;
  std::uint8_t lane_bytes = 0;  // 4 or 8, and 0 for a predicate.
  bool written = false;

  unsigned row_bytes() const { return lane_bytes == 0 ? sizeof(Mask) : lane_bytes * warp_size; }
  bool same_as(Operand other) const { return offset == other.offset && bank == other.bank; }
};

class Warp;
struct Instruction;
using Run = void (*)(const Instruction&, Warp&);

enum class Flow : std::uint8_t {
  next,
  branch,
  exit,
  collective,         // Waits for the lanes that its last operand names.
  barrier,            // Operands: barrier, thread count, predicate, and any result.
  warpgroup_barrier,  // Has the same operands, but uses its warpgroup's own barrier.
  arrival,            // A barrier that does not wait.
};

// One step for a warp. A PTX instruction becomes one or a few of them.
struct Instruction {
  Run run = nullptr;
  const Operand* operands = nullptr;  // Destinations come first, except in a barrier.
  std::uint32_t guard = 0;            // The offset of a predicate register.
  Mask guard_flip = 0;
  Flow flow = Flow::next;
  Space space = Space::generic;
  std::uint16_t operand_count = 0;
  std::uint32_t mode = 0;    // Modifiers, as `run` wants them.
  std::uint64_t offset = 0;  // Added to an address; or the target of a branch.
  Run wrapped = nullptr;     // For a `run` that only sets the stage for another.
};

// Where an Instruction came from.
struct Origin {
  std::string_view opcode;   // With its modifiers: "add.rn.f16".
  std::optional<Type> type;  // The first type among them: a matrix product's accumulator.
  std::uint32_t ptx_line = 0;
  ptx::SourceLine source;
  std::uint32_t location = 0;  // Among the program's.
};

// A row that is the same in every lane and is known at launch.
struct Constant {
  enum class Kind : std::uint8_t { literal, parameter, variable };

  Kind kind = Kind::literal;
  Type type = Type::b32;
  std::uint64_t value = 0;  // The bits, or an offset into the parameters or the variable.
  std::string_view variable;
  std::uint32_t offset = 0;  // In the bank.
};

struct Parameter {
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

struct SharedArray {
  std::string_view symbol;
  std::size_t offset = 0;
  std::size_t bytes = 0;  // 0 for dynamic shared memory.
};

// A kernel, decoded, with its calls inlined.
struct Program {
  std::string_view file;
  std::vector<Instruction> code;
  std::vector<Origin> origins;  // One for each instruction.
  std::vector<ptx::Location> locations;
  std::vector<Operand> operands;
  std::vector<Constant> constants;
  std::vector<Operand> read_before_written;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t constant_bytes = 0;
  std::size_t register_bytes = 0;  // For a warp. The first Mask is always true.
  std::size_t local_bytes = 0;     // For a thread.
  std::vector<SharedArray> shared_arrays;
  std::size_t static_shared_bytes = 0;
  std::size_t shared_gap_bytes =
      0;                       // Those of them that keep arrays apart, and a GPU would not need.
  unsigned gpu_registers = 0;  // For a thread, as ptxas counts them. 0 if it was not asked.
  std::optional<Dim3> required_block;
  std::optional<Dim3> largest_block;
};

// "softmax.cu:41 (PTX line 207)".
std::string describe_place(std::string_view ptx_file, const Origin& origin);

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace halfcheck::emulator
