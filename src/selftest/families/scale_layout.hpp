#pragma once

#include <cstdint>

namespace halfcheck {

// Where a kernel keeps the scale of one of a row's `blocks`. Swizzled, each tile of 128 rows and 4
// blocks is 32 lines of 16: line r holds the four scales of rows r, r + 32, r + 64 and r + 96.
inline std::int64_t scale_place(std::int64_t row, std::int64_t block, std::int64_t blocks,
                                bool is_swizzled) {
  if (!is_swizzled) return row * blocks + block;
  const std::int64_t tile = row / 128 * ((blocks + 3) / 4) + block / 4;
  return tile * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4;
}

}  // namespace halfcheck
