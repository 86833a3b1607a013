#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "device/device.hpp"
#include "emulator/architecture.hpp"
#include "emulator/emulator.hpp"
#include "emulator/memory.hpp"
#include "emulator/program.hpp"
#include "emulator/warp.hpp"

namespace halfcheck::emulator {

class Inspector;

// What all blocks of a launch share.
struct Grid {
  const EmulatorOptions& options;
  const Architecture& architecture;
  const Program& program;
  const Launch& launch;
  const Memory& memory;
  std::byte* constants;
  std::uint64_t seed;
  Inspector& inspector;
  bool has_hung;  // In an earlier launch of this kernel.

  unsigned threads_per_block = launch.block.x * launch.block.y * launch.block.z;
  unsigned warps_per_block = (threads_per_block + warp_size - 1) / warp_size;
  std::size_t shared_bytes = program.static_shared_bytes + launch.shared_bytes;
  // %tid by axis, warp and lane.
  std::array<std::vector<Row<std::uint32_t>>, 3> thread_index = number_threads();

  std::array<std::vector<Row<std::uint32_t>>, 3> number_threads() const;
};

// Runs every block, on all cores. Of several faults, it throws the first in schedule order.
void run_grid(const Grid& grid);

// Position `position` of a seeded order of `count` things.
std::uint64_t shuffled(std::uint64_t position, std::uint64_t count, std::uint64_t seed);

}  // namespace halfcheck::emulator
