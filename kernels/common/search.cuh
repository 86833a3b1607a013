#pragma once

#include <cstdint>

// How many of the ascending `values` are below `limit`.
template <class Value>
__device__ int64_t count_below(const Value* values, int64_t size, int64_t limit) {
  int64_t low = 0;
  for (int64_t high = size; low < high;) {
    const int64_t middle = (low + high) >> 1;
    if (values[middle] < limit) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}
