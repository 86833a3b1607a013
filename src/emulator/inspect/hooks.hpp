#pragma once

#include <cstddef>
#include <cstdint>

#include "emulator/block.hpp"

// How instructions tell a block's SharedWatch and Tracer what they do. Call these only if
// is_observed(), and before the bytes move.
namespace halfcheck::emulator {

struct Access;

inline bool is_observed(const Warp& warp) { return warp.block().is_observed; }

// A ld or st. Its `mode` is set if it may be a flag through which warps order their work.
void note_access(const Instruction& instruction, Warp& warp, const Access& access);
// Any other copy, between registers, memory and an instruction's own buffers.
void note_move(const Instruction& instruction, Warp& warp, unsigned lane, const void* to,
               const void* from, unsigned bytes);
// A copy to shared memory that may land at any time from now on.
void note_copy_issued(const Instruction& instruction, Warp& warp, unsigned lane, const void* to,
                      const void* from, unsigned bytes);
void note_transposed(Warp& warp, const void* tile);

// One element of one lane's atomic, once memory has changed.
struct AtomicUpdate {
  unsigned lane;
  unsigned element;
  const std::byte* place;
  unsigned bytes;
  std::uint64_t old;
  std::uint64_t fresh;
};
void note_atomic(const Instruction& instruction, Warp& warp, const AtomicUpdate& update);

}  // namespace halfcheck::emulator
