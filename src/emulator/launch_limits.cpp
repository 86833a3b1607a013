#include "emulator/launch_limits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck::emulator {
namespace {

constexpr std::size_t kib = 1024;
constexpr Dim3 largest_block{1024, 1024, 64};
constexpr std::uint64_t most_threads = 1024;
constexpr std::size_t most_blocks_per_multiprocessor = 32;

std::string text(Dim3 size) { return fmt::format("({},{},{})", size.x, size.y, size.z); }
std::uint64_t volume(Dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }

bool fits(Dim3 size, Dim3 largest) {
  return std::min({size.x, size.y, size.z}) > 0 && size.x <= largest.x && size.y <= largest.y &&
         size.z <= largest.z;
}

// As in cuda_occupancy.h: a warp gets registers 256 at a time, from one of four equal partitions.
std::uint64_t most_threads_with(unsigned registers) {
  constexpr std::uint64_t partitions = 4;
  constexpr std::uint64_t registers_per_partition = 16 * kib;
  const std::uint64_t per_warp = round_up(std::uint64_t{std::max(registers, 1U)} * warp_size, 256);
  return registers_per_partition / per_warp * partitions * warp_size;
}

}  // namespace

std::size_t resident_blocks(const Architecture& architecture, unsigned warps,
                            std::size_t shared_bytes) {
  return architecture.multiprocessors *
         std::min({most_blocks_per_multiprocessor,
                   std::size_t{architecture.warps_per_multiprocessor / warps},
                   (architecture.shared_bytes_per_block + kib) / (shared_bytes + 1)});
}

void check_limits(const Architecture& architecture, const Launch& launch, const Program& program) {
  const auto refuse = [&](const std::string& why) {
    throw KernelFault(Cause::launch,
                      fmt::format("cannot launch {}: {}", printable(launch.entry), why));
  };
  if (!fits(launch.grid, largest_grid)) {
    refuse(fmt::format("grid {} is not between (1,1,1) and {}", text(launch.grid),
                       text(largest_grid)));
  }
  if (!fits(launch.block, largest_block)) {
    refuse(fmt::format("block {} is not between (1,1,1) and {}", text(launch.block),
                       text(largest_block)));
  }
  const std::uint64_t limit =
      program.largest_block ? std::min(volume(*program.largest_block), most_threads) : most_threads;
  if (volume(launch.block) > limit) {
    refuse(fmt::format("block {} has more than {} threads", text(launch.block), limit));
  }
  if (program.required_block && text(*program.required_block) != text(launch.block)) {
    refuse(fmt::format("block {} is not the {} that the kernel requires", text(launch.block),
                       text(*program.required_block)));
  }
  if (const std::uint64_t most = most_threads_with(program.gpu_registers);
      volume(launch.block) > most) {
    refuse(fmt::format("block {} has more than the {} threads that fit with {} registers each",
                       text(launch.block), most, program.gpu_registers));
  }
  const std::size_t shared_bytes =
      program.static_shared_bytes - program.shared_gap_bytes + launch.shared_bytes;
  if (shared_bytes > architecture.shared_bytes_per_block) {
    refuse(fmt::format("{} bytes of shared memory are more than sm_{}'s {}", shared_bytes,
                       architecture.number, architecture.shared_bytes_per_block));
  }
  if (launch.shared_bytes > launch.shared_limit) {
    refuse(fmt::format(
        "{} bytes of dynamic shared memory are more than the {} that it has opted in to, with "
        "cudaFuncAttributeMaxDynamicSharedMemorySize",
        launch.shared_bytes, launch.shared_limit));
  }
}

}  // namespace halfcheck::emulator
