// What the quantisers and the block-scaled products share.
#pragma once

#include "fp8.cuh"
#include "threads.cuh"

// fmaxf would drop a NaN, and hide it behind a finite scale.
struct MaxOrNan {
  __device__ float operator()(float a, float b) const {
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
  }
};

template <int Width>
__device__ float largest_magnitude(const Floats<Width>& values, float so_far = 0) {
  for (const float value : values) so_far = MaxOrNan()(so_far, fabsf(value));
  return so_far;
}

// An e8m0 code is an f32's exponent field, but that 0 means 2^-127, and 255 NaN.
__device__ inline float decode_e8m0(unsigned code) {
  return __uint_as_float(code == 0 || code == 255 ? code << 23 | 1 << 22 : code << 23);
}

// Where the scales of a matrix's blocks lie: row by row, or swizzled as cuBLAS wants them. That is
// in tiles of 128 rows and 4 blocks, where rows that are 32 apart lie side by side.
struct ScaleLayout {
  int64_t blocks;  // In a row.
  bool is_swizzled;

  __device__ int64_t at(int64_t row, int64_t block) const {
    if (!is_swizzled) return row * blocks + block;
    const int64_t tile = (row >> 7) * ((blocks + 3) >> 2) + (block >> 2);
    return tile * 512 + (row & 31) * 16 + (row >> 5 & 3) * 4 + (block & 3);
  }
};
