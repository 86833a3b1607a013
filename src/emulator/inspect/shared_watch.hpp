#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "emulator/block.hpp"

namespace halfcheck::emulator {

enum class Touch : std::uint8_t {
  read,
  write,
  ordered_read,  // Atomic or volatile. Two such accesses never race.
  ordered_write,
  issued_write,  // Checked now, and recorded when it lands.
};

// Finds races between a block's warps in shared memory, reads of bytes that nothing wrote, and
// accesses between its arrays.
// Vector clocks say which accesses a barrier orders, so the schedule does not matter.
class SharedWatch {
 public:
  // A watch that `joins_late` takes every array as written, in order with all that follows.
  SharedWatch(Block& block, bool joins_late);

  // After so many more accesses by single threads, it stops observing the block.
  void allow(std::uint64_t touches) { touches_left_ = touches; }

  bool covers(const void* place) const {
    return reinterpret_cast<std::uintptr_t>(place) -
               reinterpret_cast<std::uintptr_t>(block_.shared.host) <
           block_.shared.bytes;
  }
  // Throws KernelFault for a race or a stray access. `fresh` is what a write brings, or null if
  // that differs from what is there. Returns whether any of the bytes were unwritten.
  bool touch(const Instruction& instruction, Warp& warp, unsigned lane, Touch kind,
             const void* place, unsigned bytes, const void* fresh = nullptr);
  bool is_written(const void* place) const;

  void arrive(unsigned warp, unsigned barrier) { publish(warp, barriers_[barrier]); }
  void release(unsigned barrier, Mask waiting_warps, bool counts_exits);
  void exit(unsigned warp) { publish(warp, exits_); }
  // All flags and locks count as one, which can hide a race but never invents one.
  void set_flag(unsigned warp) { publish(warp, flags_); }
  void read_flag(unsigned warp);

 private:
  using Clock = std::array<std::uint32_t, warp_size>;
  struct Record {
    std::uint32_t time = 0;  // By its warp's own clock, or 0 for no access.
    std::uint32_t step = 0;
    std::uint16_t thread = 0;
    bool is_ordered = false;

    unsigned warp() const { return thread / warp_size; }
  };
  struct Cell {
    Record write;
    std::array<Record, 2> reads;  // The latest by two different warps.
    Mask writers = 0;             // The warps that have stored the present value.
  };

  void publish(unsigned warp, Clock& to);
  void refine_to_fit(std::size_t offset, std::size_t bytes);
  bool is_in_array(std::size_t offset, std::size_t bytes) const;
  bool races(const Record& earlier, const Record& now) const;
  bool is_peek(const Record& read, const Record& write) const;
  void read(Cell& cell, const Record& now, const Warp& warp);
  void write(Cell& cell, const Record& now, const Warp& warp, bool is_recorded);
  [[noreturn]] void fault(const Cell& cell, const Record& earlier, const Record& now,
                          const Warp& warp, bool writes) const;

  Block& block_;
  std::uint64_t touches_left_ = 0;
  unsigned grain_bits_ = 2;  // A cell stands for 4 bytes, until an access is narrower.
  std::vector<Cell> cells_;
  std::vector<Clock> clocks_;
  std::array<Clock, barrier_count + most_warpgroups> barriers_{};
  Clock exits_{};
  Clock flags_{};
};

}  // namespace halfcheck::emulator
