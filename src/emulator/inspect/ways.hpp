#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "emulator/program.hpp"
#include "results/coverage.hpp"

namespace halfcheck::emulator {

// The ways that lanes go at a branch, as bits.
constexpr unsigned jumps = 1;
constexpr unsigned goes_on = 2;

// The ways that a kernel's threads have gone, in all its launches. All else that ran follows from
// them, so straight-line code pays nothing for coverage.
class Ways {
 public:
  explicit Ways(const Program& program) : program_(&program), ways_(program.code.size()) {}

  void note_launch() { was_launched_ = true; }
  void note(std::size_t step, unsigned ways) {
    if ((ways & ~ways_[step].load(std::memory_order_relaxed)) == 0) return;
    ways_[step] |= ways;
    ++changes_;
  }

  bool was_launched() const { return was_launched_; }
  unsigned at(std::size_t step) const { return ways_[step]; }
  std::size_t changes() const { return changes_ + (was_launched_ ? 1 : 0); }
  Coverage coverage() const;

 private:
  const Program* program_;
  std::atomic<bool> was_launched_ = false;
  std::atomic<std::size_t> changes_ = 0;
  std::vector<std::atomic<std::uint8_t>> ways_;
};

}  // namespace halfcheck::emulator
