// Thread numbering, and sums across lanes and blocks.
#pragma once

#include <cstdint>

constexpr int warp_size = 32;
constexpr unsigned all_lanes = 0xFFFFFFFF;

// Grids are one-dimensional, because only x may pass 65,535 blocks.
__device__ inline int64_t thread_in_grid() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int lane_in_warp() { return threadIdx.x % warp_size; }

// A place in a row-major matrix that is dealt out `width` columns at a time.
struct Cell {
  int64_t row;
  int64_t col;
};

__device__ inline Cell cell_number(int64_t number, int64_t cols, int width) {
  const uint64_t cells_in_row = static_cast<uint64_t>(cols) / width;
  const int64_t row = number / cells_in_row;
  return {row, static_cast<int64_t>(number - row * cells_in_row) * width};
}

// Gives every lane the sum over its group of `lanes` neighbours, a power of two.
template <class Number>
__device__ Number sum_across_lanes(Number value, int lanes = warp_size) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(all_lanes, value, distance);
  }
  return value;
}

// The sum over this lane and all lower ones.
__device__ inline int running_sum_across_warp(int value) {
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const int lower = __shfl_up_sync(all_lanes, value, distance);
    if (lane_in_warp() >= distance) value += lower;
  }
  return value;
}

// Gives every thread the sum over a block of whole warps.
__device__ inline float sum_across_block(float value) {
  __shared__ float warp_sums[warp_size];
  value = sum_across_lanes(value);
  __syncthreads();  // An earlier call may still be reading.
  if (lane_in_warp() == 0) warp_sums[threadIdx.x / warp_size] = value;
  __syncthreads();
  return sum_across_lanes(lane_in_warp() < blockDim.x / warp_size ? warp_sums[lane_in_warp()] : 0);
}
