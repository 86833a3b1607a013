#pragma once

#include <cstddef>
#include <cstdint>

#include "emulator/block.hpp"
#include "emulator/host/journal.hpp"
#include "emulator/instructions/lanes.hpp"

// From a lane's address to host memory, checked. Every memory instruction comes through here.
namespace halfcheck::emulator {

enum class Intent : std::uint8_t { read, write };

struct Access {
  Operand base;
  std::uint64_t offset;
  Space space;
  unsigned bytes;
  Intent intent;
  unsigned alignment = bytes;
  bool uses_old_value = false;  // Of a write, as most atomics do.
};

// For a step made by Decoder::emit_access().
inline Access access_of(const Instruction& instruction, unsigned bytes, Intent intent) {
  return {instruction.operands[instruction.operand_count - 1], instruction.offset,
          instruction.space, bytes, intent};
}

// A 32-bit address is signed, since its sum with the offset wraps.
inline DeviceAddress address_in(const Warp& warp, const Access& access, unsigned lane) {
  if (access.base.lane_bytes == 8)
    return warp.row<std::uint64_t>(access.base)[lane] + access.offset;
  return static_cast<std::uint64_t>(warp.row<std::int32_t>(access.base)[lane]) + access.offset;
}

// The region that an address belongs to: lane 0's for local memory. Empty if it is off limits.
inline Region region_for(Warp& warp, const Access& access, DeviceAddress address) {
  const Grid& grid = warp.block().grid;
  Region region = grid.memory.region_near(address);
  region.note(access.intent == Intent::write ? LastUse::write : LastUse::read);
  if (same_slot(address, shared_window)) region = warp.block().shared;
  if (same_slot(address, local_window))
    region = {local_window, grid.program.local_bytes, warp.local_memory(), Space::local};
  const bool is_read_only = region.space == Space::constant || region.space == Space::param;
  const bool in_space = access.space == Space::generic || access.space == region.space ||
                        (access.space == Space::global && is_read_only);
  if (!in_space || (is_read_only && access.intent == Intent::write)) region.bytes = 0;
  return region;
}

// The access is misaligned if it `is_inside` its buffer, and otherwise out of bounds.
[[noreturn]] void fault_access(const Instruction& instruction, Warp& warp, const Access& access,
                               DeviceAddress address, unsigned lane, bool is_inside);

// Throws KernelFault for an address that is out of bounds or misaligned.
[[gnu::noinline]] std::byte* locate(const Instruction& instruction, Warp& warp,
                                    const Access& access, DeviceAddress address, unsigned lane);

inline std::byte* locate(const Instruction& instruction, Warp& warp, const Access& access,
                         unsigned lane) {
  return locate(instruction, warp, access, address_in(warp, access, lane), lane);
}

// Lane 0's bytes, if a whole warp makes one valid access to consecutive addresses; otherwise null.
inline std::byte* locate_coalesced(const Instruction& instruction, Warp& warp,
                                   const Access& access) {
  if (warp.active != all_lanes) return nullptr;
  const auto is_consecutive = [&](const auto* base) {
    using Bits = std::decay_t<decltype(*base)>;
    if (base[warp_size - 1] - base[0] != (warp_size - 1) * access.bytes) return false;
    Bits differences = 0;
    const Bits first = base[0];
    for_all_lanes([&](std::size_t lane) {
      differences |= (base[lane] - first) ^ static_cast<Bits>(lane * access.bytes);
    });
    return differences == 0;
  };
  if (!(access.base.lane_bytes == 8 ? is_consecutive(warp.row<std::uint64_t>(access.base))
                                    : is_consecutive(warp.row<std::uint32_t>(access.base))))
    return nullptr;
  const DeviceAddress address = address_in(warp, access, 0);
  const Region region = region_for(warp, access, address);
  const std::uint64_t offset = address - region.begin;
  const bool is_valid = offset < region.bytes &&
                        offset + std::uint64_t{access.bytes} * warp_size <= region.bytes &&
                        (address & (access.alignment - 1)) == 0;
  if (!is_valid || region.space == Space::local) return nullptr;
  if (region.in_heap != nullptr) [[unlikely]] {
    warp.block().grid.journal->note(instruction, warp, access, region, offset,
                                    std::size_t{access.bytes} * warp_size, 0);
  }
  return region.host + offset;
}

// Where a base of 0 leads, if a whole warp makes valid accesses through 32-bit
// addresses that need no wrapping; otherwise null.
inline std::byte* locate_shared(const Warp& warp, const Access& access) {
  const Region& shared = warp.block().shared;
  const std::uint64_t offset = access.offset - shared_window;
  if (access.base.lane_bytes != 4 || warp.active != all_lanes || offset >= shared.bytes)
    return nullptr;
  const auto* base = warp.row<std::uint32_t>(access.base);
  std::uint32_t highest = 0;
  std::uint32_t any_bits = 0;
  for_all_lanes([&](std::size_t lane) {
    highest = maximum(highest, base[lane]);
    any_bits |= base[lane];
  });
  const bool is_valid = highest + offset + access.bytes <= shared.bytes &&
                        ((any_bits | offset) & (access.alignment - 1)) == 0;
  return is_valid ? shared.host + offset : nullptr;
}

// Each active lane's bytes. The other lanes get bytes that are safe to read.
inline void locate_lanes(const Instruction& instruction, Warp& warp, const Access& access,
                         Row<std::byte*>& places) {
  const Mask active = warp.active;
  const DeviceAddress first = address_in(warp, access, first_lane(active));
  const Region region = region_for(warp, access, first);
  Row<std::uint64_t> offsets;
  const auto gather = [&](const auto* base) {
    const std::uint64_t shift = access.offset - region.begin;
    for_all_lanes(
        [&](std::size_t lane) { offsets[lane] = static_cast<std::uint64_t>(base[lane]) + shift; });
  };
  access.base.lane_bytes == 8 ? gather(warp.row<std::uint64_t>(access.base))
                              : gather(warp.row<std::int32_t>(access.base));
  if (active != all_lanes) {
    for_all_lanes([&](std::size_t lane) {
      offsets[lane] = blend((active & lane_bits[lane]) != 0, offsets[lane], first - region.begin);
    });
  }
  const std::uint64_t last = region.bytes - access.bytes;
  std::uint64_t outside = 0;  // In its sign bit.
  std::uint64_t addresses = 0;
  for_all_lanes([&](std::size_t lane) {
    outside |= offsets[lane] | (last - offsets[lane]);
    addresses |= offsets[lane] + region.begin;
  });
  if (outside >> 63 != 0 || (addresses & (access.alignment - 1)) != 0) [[unlikely]] {
    places.fill(locate(instruction, warp, access, first_lane(active)));
    for (const unsigned lane : Lanes{active})
      places[lane] = locate(instruction, warp, access, lane);
    return;
  }
  if (region.in_heap != nullptr) [[unlikely]]
    warp.block().grid.journal->note_lanes(instruction, warp, access, region, offsets);
  for_all_lanes([&](std::size_t lane) { places[lane] = region.host + offsets[lane]; });
  if (region.space != Space::local) return;
  for_all_lanes([&](std::size_t lane) { places[lane] += lane * region.bytes; });
}

}  // namespace halfcheck::emulator
