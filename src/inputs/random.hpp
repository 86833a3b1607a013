#pragma once

#include <array>
#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>

namespace halfcheck {

// 128 random bits, and ways to read them. None calls the maths library, whose last bit varies
// between machines.
struct Draw {
  std::array<std::uint32_t, 4> words;

  double uniform() const { return words[0] * 0x1p-32; }
  double sign() const { return (words[1] & 1) != 0 ? -1 : 1; }

  // From 0 to limit - 1; 0 if the limit is not positive.
  std::int64_t below(std::int64_t limit) const {
    const std::uint64_t bits = std::uint64_t{words[2]} << 32 | words[3];
    return limit > 0 ? static_cast<std::int64_t>(static_cast<__uint128_t>(bits) * limit >> 64) : 0;
  }

  // Bell-shaped with mean 0 and variance 1: four uniform values, added.
  double normal() const {
    const std::int64_t sum = std::int64_t{words[0]} + words[1] + words[2] + words[3];
    return (static_cast<double>(sum) * 0x1p-32 - 2) * std::numbers::sqrt3;
  }
};

// Counter-based (Philox), so a draw depends on its coordinates and not on who asked before.
class Random {
 public:
  explicit Random(std::uint64_t seed) : key_(seed) {}

  Random stream(std::string_view name) const;
  Draw at(std::int64_t index, std::int64_t lane = 0) const;
  void fill(std::int64_t first, std::int64_t lane, std::span<Draw> draws) const;

 private:
  std::uint64_t key_;
};

// The same draws, for one thread. Those asked for in order are made many at a time.
class BufferedRandom {
 public:
  explicit BufferedRandom(const Random& random) : random_(random) {}

  Draw at(std::int64_t index, std::int64_t lane = 0) {
    const Run& run = runs_[lane & 3];
    if (lane != run.lane || index < run.first || index >= run.end) refill(index, lane);
    return run.draws[index - run.first];
  }

 private:
  struct Run {
    std::int64_t lane = 0;
    std::int64_t first = 0;
    std::int64_t end = 0;
    std::array<Draw, 32> draws;
  };

  void refill(std::int64_t index, std::int64_t lane);

  Random random_;
  std::array<Run, 4> runs_;
};

}  // namespace halfcheck
