#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "judge/expectation.hpp"
#include "judge/judgement.hpp"

namespace halfcheck {

// Finds faults that hide inside every element's worst-case bound, by holding many outputs to what
// the least accurate legal kernel does on the same inputs: over the whole tensor, and in each tile.
class Statistics {
 public:
  // Integer sums, so that the order in which threads add to them does not matter.
  struct Tile {
    std::int64_t count = 0;
    std::int64_t excess = 0;
    std::int64_t bias_count = 0;
    std::int64_t bias = 0;
    std::int64_t chop_count = 0;
    std::int64_t chopped = 0;
    std::int64_t chop_chance = 0;
    std::int64_t high = 0;
    std::int64_t low = 0;
    std::int64_t bare_count = 0;
    std::int64_t bare_excess = 0;
    std::int64_t barest_count = 0;
    std::int64_t barest_excess = 0;
    std::uint64_t fingerprint =
        0;  // A bit for each reference value's hash, to count distinct ones.
  };

  // Without a final rounding to a narrower format, the last add itself may truncate.
  Statistics(const Shape& shape, bool has_final_rounding);

  // From any thread.
  void take(const Batch& batch, const BatchValues& gots, const FloatFormat& format);
  std::optional<Finding> finding() const;

 private:
  std::string place(std::size_t tile) const;

  bool has_final_rounding_;
  Shape shape_;
  std::int64_t size_;
  std::int64_t width_;
  std::int64_t tiles_across_;
  std::mutex mutex_;
  std::vector<Tile> tiles_;
};

}  // namespace halfcheck
