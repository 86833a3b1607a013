#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/memory.hpp"
#include "emulator/program.hpp"
#include "support/cause.hpp"

namespace halfcheck::emulator {

template <class T>
struct alignas(64) Row : std::array<T, warp_size> {};

// Zeroed bytes that start on a cache line.
class AlignedBytes {
 public:
  explicit AlignedBytes(std::size_t bytes) : rows_(bytes / sizeof(Row<std::uint32_t>) + 1) {}
  std::byte* data() { return reinterpret_cast<std::byte*>(rows_.data()); }

 private:
  std::vector<Row<std::uint32_t>> rows_;
};

constexpr unsigned first_lane(Mask lanes) { return static_cast<unsigned>(std::countr_zero(lanes)); }
constexpr Mask lane_bit(unsigned lane) { return Mask{1} << lane; }

// for (const unsigned lane : Lanes{mask})
struct Lanes {
  Mask mask;

  Lanes begin() const { return *this; }
  static Lanes end() { return {0}; }
  unsigned operator*() const { return first_lane(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const Lanes&) const = default;
};

// A thread's cp.async copies that no wait has covered yet.
struct PendingCopies {
  struct Copy {
    std::byte* to;
    const std::byte* from;
    std::uint8_t bytes;
    std::uint8_t source_bytes;
    std::uint32_t group;
  };
  std::vector<Copy> copies;
  std::uint32_t committed_groups = 0;
};

// A warp's wgmma reads of shared memory that no wait has covered yet.
struct PendingReads {
  struct Read {
    const Instruction* instruction;
    std::uint64_t descriptor;
    bool is_a;
    std::uint32_t group;
    std::uint64_t checksum;
  };
  std::vector<Read> reads;
  std::uint32_t committed_groups = 0;
};

class Block;

// 32 threads. Lanes that are at the same instruction run together, the lowest address first.
class Warp {
 public:
  Warp(Block& block, unsigned index);

  // What instructions use.

  Mask active = 0;      // The lanes that run the current instruction.
  Mask live = 0;        // The lanes that have not exited.
  bool polled = false;  // Looked at memory in the way that a spin loop does.
  std::uint64_t clock = 0;
  std::vector<PendingCopies> pending_copies;  // For each lane, or empty.
  PendingReads pending_reads;

  Block& block() const { return *block_; }
  unsigned index() const { return index_; }
  std::byte* local_memory() { return local_.data(); }

  template <class T>
  T* row(Operand operand) const {
    return reinterpret_cast<T*>(banks_[static_cast<std::size_t>(operand.bank)] + operand.offset);
  }
  Mask predicate(Operand operand) const { return *row<Mask>(operand); }
  void set_predicate(Operand operand, Mask value) const {
    *row<Mask>(operand) = (predicate(operand) & ~active) | (value & active);
  }
  // One lane of a row of either width.
  std::uint64_t get(Operand operand, unsigned lane) const {
    return operand.lane_bytes == 8 ? row<std::uint64_t>(operand)[lane]
                                   : row<std::uint32_t>(operand)[lane];
  }
  void set(Operand operand, unsigned lane, std::uint64_t value) const {
    if (operand.lane_bytes == 8) {
      row<std::uint64_t>(operand)[lane] = value;
    } else {
      row<std::uint32_t>(operand)[lane] = static_cast<std::uint32_t>(value);
    }
  }

  // For a read that could see another thread's write.
  void note_poll(DeviceAddress address);

  // Throws KernelFault with the instruction's place and the lane's thread and block.
  [[noreturn, gnu::noinline]] void fault(const Instruction& instruction, unsigned lane, Cause cause,
                                         std::string_view what) const;

  // What its block uses.

  void start();
  bool can_run() const;
  // Runs until every lane has exited, waits, or has had its turn.
  void run();
  void leave_barrier();
  // Faults at the instruction that the warp has reached.
  [[noreturn]] void fault_here(Cause cause, std::string_view what) const;

 private:
  enum class State : std::uint8_t { ready, yielded, at_collective, at_barrier, arrived };
  struct Group {
    const Instruction* at;
    Mask lanes;
    State state;
  };

  void add(const Instruction* at, Mask lanes, State state);
  bool run_lowest_group();
  void run_group(const Instruction* at, Mask lanes, const Instruction* rejoin);
  bool members_are_active(const Instruction& instruction) const;
  bool turn_is_over();
  bool release_collective();
  void run_staged(const std::vector<Group>& parts);
  bool arrive_at_barrier();

  std::array<std::byte*, 3> banks_{};
  Block* block_;
  const Instruction* code_;
  unsigned index_;
  int turn_left_ = 0;
  std::array<DeviceAddress, 8> recent_polls_{};
  unsigned polls_ = 0;
  std::vector<Group> groups_;
  AlignedBytes registers_;
  AlignedBytes local_;
};

}  // namespace halfcheck::emulator
