#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "emulator/partial/access_reach.hpp"
#include "emulator/partial/sparse_buffer.hpp"

namespace halfcheck::emulator {

class Block;
struct Grid;

// A session that runs only some blocks of each launch, on sparse buffers.
//
// Blocks may run in any order, so the first launch's are the start of a legal run. After that, a
// block stops where it would read what a missing block may have stored. So every instruction that
// runs has the operands that a whole run could give it, and every fault is real.
class PartialRun {
 public:
  PartialRun(Memory& memory, std::size_t launches)
      : memory_(&memory), launches_left_(launches), launches_(launches) {}

  // What its owner uses.

  DeviceAddress map(SparseAllocation allocation);
  SparseBuffer& buffer_at(DeviceAddress address) { return *memory_->sparse_near(address); }
  std::uint64_t blocks() const { return blocks_; }
  std::uint64_t blocks_run() const { return blocks_run_; }
  // The last reason why a block was stopped, or its stores could not be taken as final.
  const std::string& obstacle() const { return obstacle_; }
  // Throws KernelFault if the code shows that no block, run or not, can load or store the buffer's
  // element `index` or any after it, though some touch the buffer.
  void require_reach(DeviceAddress buffer, Intent intent, std::int64_t index,
                     std::size_t element_bytes);

  // What the emulator uses.

  void run(const Grid& grid, const Draft& draft, std::span<const std::uint64_t> constants);
  // For an access that lies within the buffer.
  std::byte* locate(const Instruction& instruction, const Warp& warp, const Access& access,
                    SparseBuffer& buffer, DeviceAddress address);

 private:
  struct Reach : AccessReach {
    std::string_view ptx_file;
  };

  // Returns whether it finished.
  bool run_block(Block& block, std::uint64_t most_work, bool synchronises);
  std::size_t page_count() const;

  Memory* memory_;
  std::size_t launches_left_;
  std::size_t launches_;
  std::list<SparseBuffer> buffers_;
  std::vector<Reach> reaches_;  // Of all launches.
  std::uint64_t work_ = 0;      // Warp instructions and lanes' accesses, which take about as long.
  std::uint64_t blocks_ = 0;
  std::uint64_t blocks_run_ = 0;
  std::string obstacle_;
};

}  // namespace halfcheck::emulator
