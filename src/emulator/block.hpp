#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "emulator/grid.hpp"
#include "emulator/warp.hpp"

namespace halfcheck::emulator {

constexpr unsigned barrier_count = 16;  // That a kernel can name. Each warpgroup has one more.
constexpr unsigned warpgroup_warps = 4;
constexpr unsigned most_warpgroups = 8;

class SharedWatch;
class Tracer;

Dim3 coordinates(std::uint64_t number, Dim3 size);

// A warp at a barrier.
struct Arrival {
  unsigned barrier;
  unsigned threads;  // How many must come; 0 for all that have not exited.
  bool waits;
  Mask voters;
  Mask votes;
};

struct Barrier {
  unsigned threads = 0;
  unsigned arrived_warps = 0;
  Mask waiting_warps = 0;
  unsigned voters = 0;
  unsigned votes = 0;
};

// The warps, shared memory and barriers of one block. It is reused for block after block.
class Block {
 public:
  explicit Block(const Grid& launch_grid);
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  void start(std::uint64_t block_number);
  // Runs for a while, and returns whether the block has finished.
  bool run();
  // Whether the last run() looked like waiting for another block.
  bool spins() const { return polled_global_memory && !changed_atomically; }
  void arrive(const Warp& warp, const Arrival& arrival);
  void note_ways(std::size_t step, unsigned ways) {
    if ((new_ways_[step] & ways) != 0) [[unlikely]]
      note_new_ways(step, ways);
  }
  [[noreturn]] void fault_where_running(Cause cause, std::string_view what) const;

  const Grid& grid;
  std::uint64_t number = 0;
  Dim3 index;
  Region shared;
  Barrier released;  // For bar.red, as its warps leave.

  bool is_observed = false;  // Then it has a watch.
  std::unique_ptr<SharedWatch> watch;
  Tracer* tracer;

  // Of the last run().
  std::uint64_t steps = 0;
  bool polled_global_memory = false;
  bool changed_atomically = false;

 private:
  void note_new_ways(std::size_t step, unsigned ways);
  void observe(bool joins_late);
  void release_if_complete(unsigned id);

  AlignedBytes shared_bytes_;
  std::vector<std::uint8_t> new_ways_;  // For each step, those that no block here has gone.
  std::vector<Warp> warps_;
  unsigned live_warps_ = 0;
  Mask used_barriers_ = 0;
  std::array<Barrier, barrier_count + most_warpgroups> barriers_;
};

}  // namespace halfcheck::emulator
