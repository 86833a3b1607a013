#include <cstring>

#include "emulator/inspect/hooks.hpp"
#include "emulator/instructions/access.hpp"
#include "emulator/tensor_core/tile.hpp"

// 8x8 matrices of 16-bit values. In a register, lane 4r + i holds columns 2i and 2i + 1 of row r.
namespace halfcheck::emulator {
namespace {

template <Intent intent>
void note_matrix(const Instruction& instruction, Warp& warp, const Tile& in_register,
                 const Row<std::byte*>& rows, unsigned first) {
  const bool transposes = instruction.mode != 0;
  Tile stored = in_register;
  if (intent == Intent::write) {
    note_move(instruction, warp, 0, &stored, &in_register, sizeof(Tile));
    if (transposes) stored = transposed(stored);
    if (transposes) note_transposed(warp, &stored);
  }
  for (unsigned r = 0; r < tile_rows; ++r) {
    const unsigned lane = first + r;
    intent == Intent::read
        ? note_move(instruction, warp, lane, &in_register[r], rows[lane], tile_row_bytes)
        : note_move(instruction, warp, lane, rows[lane], &stored[r], tile_row_bytes);
  }
  if (intent == Intent::read && transposes) note_transposed(warp, &in_register);
}

// Operands: a register for each matrix, the address, and the members. Lane 8m + r gives the
// address of row r of matrix m.
template <Intent intent>
void run_matrix_access(const Instruction& instruction, Warp& warp) {
  const unsigned count = instruction.operand_count - 2;
  const bool transposes = instruction.mode != 0;
  require_whole_warp(instruction, warp);
  Row<std::byte*> rows;
  warp.active = all_lanes >> (warp_size - tile_rows * count);
  locate_lanes(
      instruction, warp,
      {instruction.operands[count], instruction.offset, instruction.space, tile_row_bytes, intent},
      rows);
  for (unsigned m = 0; m < count; ++m) {
    Tile& in_register = *warp.row<Tile>(instruction.operands[m]);
    if (is_observed(warp)) [[unlikely]]
      note_matrix<intent>(instruction, warp, in_register, rows, tile_rows * m);
    if constexpr (intent == Intent::read) {
      for (unsigned r = 0; r < tile_rows; ++r)
        std::memcpy(in_register[r].data(), rows[tile_rows * m + r], tile_row_bytes);
      if (transposes) in_register = transposed(in_register);
    } else {
      const Tile matrix = transposes ? transposed(in_register) : in_register;
      for (unsigned r = 0; r < tile_rows; ++r)
        std::memcpy(rows[tile_rows * m + r], matrix[r].data(), tile_row_bytes);
    }
  }
}

void run_movmatrix(const Instruction& instruction, Warp& warp) {
  require_whole_warp(instruction, warp);
  Tile* const to = warp.row<Tile>(instruction.operands[0]);
  const Tile* const from = warp.row<Tile>(instruction.operands[1]);
  if (is_observed(warp)) [[unlikely]] {
    note_move(instruction, warp, 0, to, from, sizeof(Tile));
    note_transposed(warp, to);
  }
  *to = transposed(*from);
}

void take_common_modifiers(Decoder& d) {
  for (const std::string_view modifier : {"sync", "aligned", "m8n8", "b16"}) d.take_one({modifier});
}

template <Intent intent>
void decode_matrix_access(Decoder& d) {
  take_common_modifiers(d);
  const unsigned count = 1U << d.take_one({"x1", "x2", "x4"});
  const Address address = d.address(intent == Intent::read ? 1 : 0, d.take_space());
  std::vector<Operand> operands =
      intent == Intent::read ? d.destinations(0, Type::b32, count) : d.sources(1, Type::b32, count);
  operands.push_back(address.base);
  Step& step = d.emit_collective(vectorised<run_matrix_access<intent>>, operands,
                                 d.constant(all_lanes, Type::b32));
  step.offset = address.offset;
  step.space = address.space;
  step.mode = d.take("trans") ? 1 : 0;
}

void decode_movmatrix(Decoder& d) {
  take_common_modifiers(d);
  d.take_one({"trans"});
  d.emit_collective(vectorised<run_movmatrix>,
                    {d.destination(0, Type::b32), d.source(1, Type::b32)},
                    d.constant(all_lanes, Type::b32));
}

constexpr auto opcodes = std::to_array<Opcode>({
    {"ldmatrix", decode_matrix_access<Intent::read>},
    {"stmatrix", decode_matrix_access<Intent::write>},
    {"movmatrix", decode_movmatrix},
});

}  // namespace

void require_whole_warp(const Instruction& instruction, const Warp& warp) {
  if (warp.active == all_lanes) return;
  warp.fault(instruction, first_lane(warp.active), Cause::trap, "needs all 32 threads of its warp");
}

Opcodes matrix_move_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
