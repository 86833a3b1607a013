#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

namespace halfcheck {

// A row that can be read several times, in chunks that stay in cache.
struct RowChunks {
  static constexpr std::int64_t chunk_size = 2048;

  static RowChunks of(const double* values, std::int64_t size) {
    return {size, [=](std::int64_t first) {
              return std::span(values + first, std::min(chunk_size, size - first));
            }};
  }

  // Calls visit(first_col, values) for each chunk.
  template <class Visit>
  void for_each(Visit visit) const {
    for (std::int64_t first = 0; first < size; first += chunk_size) visit(first, chunk(first));
  }

  std::int64_t size;
  std::function<std::span<const double>(std::int64_t first_col)> chunk;
};

}  // namespace halfcheck
