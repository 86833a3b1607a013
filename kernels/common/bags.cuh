// The bags of embedding_bag, for its forward and backward kernels.
#pragma once

#include <cstdint>

#include "search.cuh"

enum class Mode { sum, mean, max };

// An entry is a place in `indices`. Bag b holds the entries from offsets[b] up to the next offset.
template <class Index>
struct Bags {
  const Index* indices;
  const Index* offsets;
  int64_t entries;
  int64_t count;
  int64_t padding_idx;  // Entries that name this row are skipped. -1 for none.

  __device__ int64_t begin(int64_t bag) const { return offsets[bag]; }
  __device__ int64_t end(int64_t bag) const { return bag + 1 < count ? offsets[bag + 1] : entries; }
  __device__ bool is_padding(int64_t entry) const { return indices[entry] == padding_idx; }

  // -1 if there are no bags.
  __device__ int64_t bag_of(int64_t entry) const {
    return count_below(offsets, count, entry + 1) - 1;
  }

  // The bag's first entry that is not padding, or end(bag).
  __device__ int64_t first_entry(int64_t bag) const {
    int64_t entry = begin(bag);
    for (const int64_t last = end(bag); entry < last && is_padding(entry);) ++entry;
    return entry;
  }
};
