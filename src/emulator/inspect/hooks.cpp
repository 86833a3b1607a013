#include "emulator/inspect/hooks.hpp"

#include <fmt/core.h>

#include <cstring>

#include "emulator/inspect/inspector.hpp"
#include "emulator/inspect/shared_watch.hpp"
#include "emulator/instructions/access.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

void note_unwritten(const Instruction& instruction, Warp& warp, unsigned lane, const void* place,
                    unsigned bytes) {
  const Block& block = warp.block();
  block.grid.inspector.note_unwritten_read(Event::of(instruction, warp, lane), Space::shared);
  if (block.tracer == nullptr) return;
  for (unsigned i = 0; i < bytes; i += 2) {
    const std::byte* half = static_cast<const std::byte*>(place) + i;
    if (!block.watch->is_written(half)) block.tracer->read_unwritten(half, lane);
  }
}

void watch_read(const Instruction& instruction, Warp& warp, unsigned lane, Touch kind,
                const void* place, unsigned bytes) {
  SharedWatch& watch = *warp.block().watch;
  if (watch.covers(place) && watch.touch(instruction, warp, lane, kind, place, bytes))
    note_unwritten(instruction, warp, lane, place, bytes);
}

void note_lane(const Instruction& instruction, Warp& warp, unsigned lane, const Access& access,
               const std::byte* place) {
  const Block& block = warp.block();
  const bool is_flag = instruction.mode != 0;
  const bool reads = access.intent == Intent::read;
  const unsigned count = instruction.operand_count - 1;
  const unsigned bytes = access.bytes / count;
  const auto in_register = [&](unsigned i) {
    const Operand operand = instruction.operands[i];
    return warp.row<std::byte>(operand) + std::size_t{lane} * operand.lane_bytes;
  };
  if (reads) {
    watch_read(instruction, warp, lane, is_flag ? Touch::ordered_read : Touch::read, place,
               access.bytes);
  }
  for (unsigned i = 0; i < count && !reads && block.watch->covers(place); ++i) {
    block.watch->touch(instruction, warp, lane, is_flag ? Touch::ordered_write : Touch::write,
                       place + i * bytes, bytes, in_register(i));
  }
  for (unsigned i = 0; i < count && block.tracer != nullptr; ++i) {
    reads ? block.tracer->moved(in_register(i), place + i * bytes, bytes)
          : block.tracer->moved(place + i * bytes, in_register(i), bytes);
  }
}

}  // namespace

const Origin& origin_of(const Instruction& instruction, const Warp& warp) {
  const Program& program = warp.block().grid.program;
  return program.origins[&instruction - program.code.data()];
}

Event Event::of(const Instruction& instruction, const Warp& warp, unsigned lane) {
  const Block& block = warp.block();
  return {&block.grid.program, &origin_of(instruction, warp), block.grid.launch.block, block.index,
          warp.index() * warp_size + lane};
}

Site Event::site() const {
  const std::string place = describe_place(program->file, *origin);
  const Dim3 at = coordinates(thread, block_size);
  return {place.substr(0, place.rfind(" (")),
          fmt::format("{} at PTX line {}, thread ({},{},{}) of block ({},{},{})",
                      printable(origin->opcode), origin->ptx_line, at.x, at.y, at.z, block.x,
                      block.y, block.z)};
}

void note_access(const Instruction& instruction, Warp& warp, const Access& access) {
  const Block& block = warp.block();
  const bool is_flag = instruction.mode != 0;
  if (is_flag && access.intent == Intent::read) block.watch->read_flag(warp.index());
  if (block.tracer != nullptr || access.space == Space::shared || access.space == Space::generic) {
    Row<std::byte*> places;
    locate_lanes(instruction, warp, access, places);
    for (const unsigned lane : Lanes{warp.active})
      note_lane(instruction, warp, lane, access, places[lane]);
  }
  if (is_flag && access.intent == Intent::write) block.watch->set_flag(warp.index());
}

void note_move(const Instruction& instruction, Warp& warp, unsigned lane, const void* to,
               const void* from, unsigned bytes) {
  if (bytes == 0) return;
  const Block& block = warp.block();
  watch_read(instruction, warp, lane, Touch::read, from, bytes);
  if (block.watch->covers(to))
    block.watch->touch(instruction, warp, lane, Touch::write, to, bytes, from);
  if (block.tracer != nullptr) block.tracer->moved(to, from, bytes);
}

void note_copy_issued(const Instruction& instruction, Warp& warp, unsigned lane, const void* to,
                      const void* from, unsigned bytes) {
  warp.block().watch->touch(instruction, warp, lane, Touch::issued_write, to, bytes, from);
}

void note_transposed(Warp& warp, const void* tile) {
  if (Tracer* tracer = warp.block().tracer) tracer->transposed(tile);
}

void note_atomic(const Instruction& instruction, Warp& warp, const AtomicUpdate& update) {
  const Block& block = warp.block();
  const Origin& origin = origin_of(instruction, warp);
  if (instruction.mode != 0) block.watch->read_flag(warp.index());
  const bool overwrites = mentions(origin, ".exch");
  if (!overwrites)
    watch_read(instruction, warp, update.lane, Touch::ordered_read, update.place, update.bytes);
  if (block.watch->covers(update.place) && (overwrites || update.fresh != update.old)) {
    block.watch->touch(instruction, warp, update.lane, Touch::ordered_write, update.place,
                       update.bytes, update.fresh == update.old ? update.place : nullptr);
  }
  if (!ptx::is_float(origin.type.value_or(Type::b32))) block.watch->set_flag(warp.index());
  if (block.tracer != nullptr) block.tracer->updated(update);
}

}  // namespace halfcheck::emulator
