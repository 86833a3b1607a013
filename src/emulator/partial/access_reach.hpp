#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "emulator/decode/draft.hpp"
#include "emulator/instructions/access.hpp"
#include "emulator/memory.hpp"

// What any block of a launch could do to global memory, as its code shows without running it.
namespace halfcheck::emulator {

// Where one instruction can load or store. An atomic does both.
struct AccessReach {
  Origin origin;
  Intent intent;
  bool may_go_anywhere;           // Its pointer need not come from an argument or a variable.
  std::set<std::uint64_t> slots;  // Of the buffers whose addresses flow into it.
  double end;                     // It touches no address from here on. May be infinite.

  bool may_touch(DeviceAddress buffer) const {
    return may_go_anywhere || slots.contains(buffer >> slot_bits);
  }
};

// `constants` has the value of each of the draft's in this launch.
std::vector<AccessReach> access_reaches(const Draft& draft,
                                        std::span<const std::uint64_t> constants,
                                        const Memory& memory);

// Whether its blocks can order their accesses among themselves, by atomics, flags or fences.
bool synchronises_blocks(const Draft& draft);

}  // namespace halfcheck::emulator
