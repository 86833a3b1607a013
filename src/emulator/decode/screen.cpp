#include <algorithm>

#include "emulator/block.hpp"
#include "emulator/decode/draft.hpp"
#include "emulator/inspect/inspector.hpp"
#include "emulator/instructions/lanes.hpp"

namespace halfcheck::emulator {
namespace {

bool is_arithmetic(const Step& step) {
  constexpr auto moves = std::to_array<std::string_view>(
      {"ld", "ldu", "st", "mov", "selp", "slct", "atom", "red", "redux"});
  const Origin& origin = step.origin;
  const bool moves_fragments = stem_of(origin) == "wmma" && !mentions(origin, ".mma");
  return origin.type && ptx::is_float(*origin.type) && !moves_fragments &&
         std::ranges::count(moves, stem_of(origin)) == 0;
}

// The bits that are all set in an infinity or a NaN, in the low half of a pair.
std::uint64_t exponent_of(Type type) {
  switch (type) {
    case Type::f64: return 0x7FFULL << 52;
    case Type::f32:
    case Type::f32x2:
    case Type::tf32: return 0x7F800000;
    case Type::f16:
    case Type::f16x2: return 0x7C00;
    case Type::bf16:
    case Type::bf16x2: return 0x7F80;
    default: return 0;
  }
}

// `offset` holds the exponent's bits, and `mode` how far above them a second value's lie.
template <class Bits>
void run_screen(const Instruction& instruction, Warp& warp) {
  const Bits* const row = warp.row<Bits>(instruction.operands[0]);
  const auto low = static_cast<Bits>(instruction.offset);
  const Bits high = low << instruction.mode;
  const Mask special = lanes_where(
      [&](std::size_t lane) { return ((row[lane] & low) == low) | ((row[lane] & high) == high); });
  if ((special & warp.active) == 0) [[likely]]
    return;
  const Block& block = warp.block();
  block.grid.inspector.note_special(
      {static_cast<std::size_t>(&instruction - block.grid.program.code.data()), block.number});
}

Step screen_of(const Step& step, Operand result) {
  const Type type = step.origin.type.value_or(Type::f32);
  Step screen;
  screen.run = result.lane_bytes == 8 ? run_screen<std::uint64_t> : run_screen<std::uint32_t>;
  screen.offset = exponent_of(type);
  const bool holds_two = type == Type::f16x2 || type == Type::bf16x2 || type == Type::f32x2 ||
                         (type == Type::f16 && mentions(step.origin, "mma"));
  screen.mode = holds_two ? 4 * result.lane_bytes : 0;
  result.written = false;
  screen.arguments = {result};
  screen.condition = step.condition;
  screen.guard_flip = step.guard_flip;
  screen.origin = {.opcode = "mov", .ptx_line = step.origin.ptx_line};
  return screen;
}

}  // namespace

void screen_results(Draft& draft) {
  // A special value that only goes into more arithmetic shows there, unless it is absorbed.
  std::vector<bool> leaves_arithmetic(draft.registers.size());
  for (const Step& step : draft.steps) {
    for (const Operand operand : step.arguments) {
      if (operand.bank == Bank::registers && !operand.written && !is_arithmetic(step))
        leaves_arithmetic[operand.offset] = true;
    }
  }
  std::vector<Step> steps;
  std::vector<std::size_t> moved_to;
  for (const Step& step : draft.steps) {
    moved_to.push_back(steps.size());
    steps.push_back(step);
    if (step.removed || !is_arithmetic(step) ||
        exponent_of(step.origin.type.value_or(Type::b32)) == 0)
      continue;
    for (const Operand operand : step.arguments) {
      if (operand.written && operand.lane_bytes != 0 && leaves_arithmetic[operand.offset])
        steps.push_back(screen_of(step, operand));
    }
  }
  moved_to.push_back(steps.size());
  for (std::size_t& label : draft.labels) {
    if (label < moved_to.size()) label = moved_to[label];
  }
  draft.steps = std::move(steps);
}

}  // namespace halfcheck::emulator
