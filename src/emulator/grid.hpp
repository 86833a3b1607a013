#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "device/architectures.hpp"
#include "device/device.hpp"
#include "emulator/emulator.hpp"
#include "emulator/inspect/ways.hpp"
#include "emulator/memory.hpp"
#include "emulator/program.hpp"
#include "emulator/warp.hpp"

namespace halfcheck::emulator {

class Inspector;
class Journal;
class PartialRun;

// An address, as a message gives it.
struct Place {
  std::string buffer;
  std::int64_t offset;
  std::int64_t buffer_bytes;

  std::string text() const;  // "offset 8 of 'x'".
};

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
  Ways& ways;
  bool has_hung;  // In an earlier launch of this kernel.
  PartialRun* partial_run = nullptr;
  Journal* journal = nullptr;  // Wherever the memory has a heap.

  unsigned threads_per_block = launch.block.x * launch.block.y * launch.block.z;
  unsigned warps_per_block = (threads_per_block + warp_size - 1) / warp_size;
  std::size_t shared_bytes = program.static_shared_bytes + launch.shared_bytes;
  std::size_t shared_bytes_on_gpu = shared_bytes - program.shared_gap_bytes;
  // %tid by axis, warp and lane.
  std::array<std::vector<Row<std::uint32_t>>, 3> thread_index = number_threads();

  std::array<std::vector<Row<std::uint32_t>>, 3> number_threads() const;
  std::size_t size_of(const SharedArray& array) const {
    return array.bytes != 0 ? array.bytes : launch.shared_bytes;
  }
  // An offset in shared memory, seen from the nearest array.
  Place place_in_shared(std::int64_t offset) const;
};

// Runs every block, on all cores. Of several faults, it throws the first in schedule order.
void run_grid(const Grid& grid);

// Position `position` of a seeded order of `count` things.
std::uint64_t shuffled(std::uint64_t position, std::uint64_t count, std::uint64_t seed);

}  // namespace halfcheck::emulator
