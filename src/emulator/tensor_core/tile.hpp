#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace halfcheck::emulator {

constexpr unsigned tile_rows = 8;
constexpr unsigned tile_row_bytes = 16;

// A 32-bit register of a warp, seen as a matrix: lane 4r + i holds word i of row r.
struct alignas(64) Tile : std::array<std::array<std::byte, tile_row_bytes>, tile_rows> {};

// Of 16-bit elements. Three perfect shuffles swap the three bits of the row with the column's.
inline Tile transposed(const Tile& tile) {
  using Line [[gnu::vector_size(tile_row_bytes)]] = std::uint16_t;
  std::array<Line, tile_rows> rows;
#pragma GCC unroll 8
  for (unsigned r = 0; r < tile_rows; ++r) std::memcpy(&rows[r], &tile[r], tile_row_bytes);
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const auto old = rows;
#pragma GCC unroll 4
    for (unsigned r = 0; r < tile_rows / 2; ++r) {
      rows[2 * r] = __builtin_shufflevector(old[r], old[r + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * r + 1] = __builtin_shufflevector(old[r], old[r + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  Tile result;
#pragma GCC unroll 8
  for (unsigned r = 0; r < tile_rows; ++r) std::memcpy(&result[r], &rows[r], tile_row_bytes);
  return result;
}

}  // namespace halfcheck::emulator
