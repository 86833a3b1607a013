#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "judge/expectation.hpp"
#include "judge/judgement.hpp"
#include "judge/tile_sums.hpp"

namespace halfcheck {

// Finds faults that hide inside every element's worst-case bound, by holding many outputs to what
// the least accurate legal kernel does on the same inputs: over the whole tensor, and in each tile.
class Statistics {
 public:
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
  std::vector<TileSums> tiles_;
};

}  // namespace halfcheck
