#include <cstring>

#include "emulator/decode/kernel_builder.hpp"
#include "emulator/inspect/hooks.hpp"
#include "emulator/instructions/access.hpp"

// A copy lands at the wait that covers it, the latest moment allowed, so a missing wait shows.
namespace halfcheck::emulator {
namespace {

// Past this, copies land early, which bounds the memory of a loop that never waits.
constexpr std::size_t most_pending = 1024;

void land(const Instruction& instruction, Warp& warp, unsigned lane,
          const PendingCopies::Copy& copy) {
  constexpr std::size_t widest = 16;
  if (is_observed(warp)) [[unlikely]] {
    static constexpr std::array<std::byte, widest> zeros{};
    note_move(instruction, warp, lane, copy.to, copy.from, copy.source_bytes);
    note_move(instruction, warp, lane, copy.to + copy.source_bytes, zeros.data(),
              copy.bytes - copy.source_bytes);
  }
  if (copy.source_bytes == widest) {
    std::memcpy(copy.to, copy.from, widest);
    return;
  }
  std::memset(copy.to, 0, copy.bytes);
  std::memmove(copy.to, copy.from, copy.source_bytes);
}

// Operands: the source's base, offset and size, then the destination.
void run_copy(const Instruction& instruction, Warp& warp) {
  const Operand* operands = instruction.operands;
  const unsigned bytes = instruction.mode;
  Row<std::byte*> to;
  locate_lanes(instruction, warp, access_of(instruction, bytes, Intent::write), to);
  Access source{operands[0], warp.get(operands[1], 0), Space::global, bytes, Intent::read};
  const std::uint32_t* sizes = warp.row<std::uint32_t>(operands[2]);
  const bool all_whole =
      (lanes_where([&](std::size_t lane) { return sizes[lane] != bytes; }) & warp.active) == 0;
  Row<std::byte*> from;
  if (all_whole) locate_lanes(instruction, warp, source, from);
  warp.pending_copies.resize(warp_size);
  for (const unsigned lane : Lanes{warp.active}) {
    source.bytes = sizes[lane];
    if (source.bytes > bytes)
      warp.fault(instruction, lane, Cause::out_of_bounds, "has a source size above its copy size");
    if (!all_whole)
      from[lane] = source.bytes == 0 ? to[lane] : locate(instruction, warp, source, lane);
    PendingCopies& pending = warp.pending_copies[lane];
    if (pending.copies.size() == most_pending) {
      for (const auto& copy : std::exchange(pending.copies, {}))
        land(instruction, warp, lane, copy);
    }
    if (is_observed(warp)) [[unlikely]]
      note_copy_issued(instruction, warp, lane, to[lane], from[lane], source.bytes);
    pending.copies.push_back({to[lane], from[lane], static_cast<std::uint8_t>(bytes),
                              static_cast<std::uint8_t>(source.bytes), pending.committed_groups});
  }
}

void run_commit(const Instruction& /*instruction*/, Warp& warp) {
  warp.pending_copies.resize(warp_size);
  for (const unsigned lane : Lanes{warp.active}) ++warp.pending_copies[lane].committed_groups;
}

// `mode` is how many of the newest committed groups may stay pending.
void run_wait(const Instruction& instruction, Warp& warp) {
  warp.pending_copies.resize(warp_size);
  for (const unsigned lane : Lanes{warp.active}) {
    auto& [copies, committed_groups] = warp.pending_copies[lane];
    auto copy = copies.begin();
    for (; copy != copies.end() && committed_groups - copy->group > instruction.mode; ++copy)
      land(instruction, warp, lane, *copy);
    copies.erase(copies.begin(), copy);
  }
}

void run_size_unless_ignored(const Instruction& instruction, Warp& warp) {
  const Mask ignored = warp.predicate(instruction.operands[1]);
  write_lanes<std::uint32_t>(warp, instruction.operands[0], [&](std::size_t lane) {
    return (ignored & lane_bits[lane]) != 0 ? 0 : instruction.mode;
  });
}

Operand source_size(Decoder& d, std::uint32_t bytes, std::size_t operands) {
  if (operands < 4) return d.constant(bytes, Type::u32);
  const ptx::Term& term = d.term(3);
  if (term.name.empty() || d.symbol(term).type != Type::pred) return d.source(3, Type::u32);
  const Operand size = d.temporary(Type::u32);
  d.emit({run_size_unless_ignored}, {written(size), d.source(3, Type::pred)}).mode = bytes;
  return size;
}

void decode_copy(Decoder& d) {
  d.take_one({"ca", "cg"});
  d.take_one({"shared", "shared::cta"});
  d.take_one({"global"});
  const std::uint64_t bytes = d.immediate(2);
  if (bytes != 4 && bytes != 8 && bytes != 16) d.refuse("it copies 4, 8 or 16 bytes");
  std::size_t operands = d.operand_count();
  if (d.take("L2::cache_hint")) d.source(--operands, Type::b64);
  take_cache_hints(d, operands);
  const Address from = d.address(1, Space::global);
  d.emit_access(vectorised<run_copy>,
                {from.base, d.constant(from.offset, Type::u64), source_size(d, bytes, operands)},
                d.address(0, Space::shared))
      .mode = bytes;
}

void decode_cp(Decoder& d) {
  d.take_one({"async"});
  if (d.take_any({"bulk", "mbarrier"})) d.refuse("bulk copies and mbarriers are not emulated");
  if (d.take("commit_group")) {
    d.emit({run_commit}, {});
  } else if (d.take("wait_group")) {
    d.emit({run_wait}, {}).mode = static_cast<std::uint32_t>(d.immediate(0));
  } else if (d.take("wait_all")) {
    d.emit({run_commit}, {});
    d.emit({run_wait}, {});
  } else {
    decode_copy(d);
  }
}

constexpr auto opcodes = std::to_array<Opcode>({{"cp", decode_cp}});

}  // namespace

Opcodes async_copy_opcodes() { return opcodes; }

}  // namespace halfcheck::emulator
