#pragma once

#include <string>

#include "emulator/inspection.hpp"
#include "emulator/program.hpp"

namespace halfcheck::emulator {

// An instruction in one thread. It lasts as long as its module.
struct Event {
  const Program* program;
  const Origin* origin;
  Dim3 block_size;
  Dim3 block;
  unsigned thread;

  static Event of(const Instruction& instruction, const Warp& warp, unsigned lane);
  Site site() const;
};

const Origin& origin_of(const Instruction& instruction, const Warp& warp);
// "atom" for atom.shared.add.u32.
inline std::string_view stem_of(const Origin& origin) {
  return origin.opcode.substr(0, origin.opcode.find('.'));
}
inline bool mentions(const Origin& origin, std::string_view modifier) {
  return origin.opcode.find(modifier) != std::string_view::npos;
}

}  // namespace halfcheck::emulator
