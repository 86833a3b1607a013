#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "bounds/expectation.hpp"
#include "judge/judgement.hpp"
#include "judge/tile_sums.hpp"

namespace halfcheck {

// A finding, and elements from all over the part of the output that showed it.
struct Anomaly {
  Finding finding;
  std::vector<std::int64_t> sample;
};

// Finds faults that hide inside every element's worst-case bound, by holding many outputs to what
// the least accurate legal kernel does on the same inputs: over the whole tensor, in each tile and
// in each row.
class Statistics {
 public:
  // Without a final rounding to a narrower format, the last add itself may truncate.
  Statistics(std::string name, const Shape& shape, bool has_final_rounding);

  // From any thread.
  void take(const Batch& batch, const BatchValues& gots, const FloatFormat& format);

  std::optional<Anomaly> in_tensor_or_tile() const;
  // These take each output's noise to be its own, which a row's need not be. So they are only a
  // reason to look again, with the noise counted as drift.
  std::map<std::int64_t, Anomaly> in_rows() const;

 private:
  struct OpenRow {
    TileSums sums;
    std::int64_t elements = 0;
  };

  void add_to_rows(const Batch& batch, std::span<const TilePiece> pieces);
  void test_row(std::int64_t row, const TileSums& sums,
                std::map<std::int64_t, Anomaly>& found) const;

  std::string name_;  // Of the output.
  bool has_final_rounding_;
  Shape shape_;
  std::int64_t size_;
  std::int64_t width_;  // Of the grid of tiles.
  std::int64_t tiles_across_;
  std::int64_t row_width_;  // 0 where rows are not tested.
  std::mutex mutex_;
  std::vector<TileSums> tiles_;
  std::map<std::int64_t, OpenRow> open_rows_;
  std::map<std::int64_t, Anomaly> odd_rows_;
};

}  // namespace halfcheck
