// Thread numbering, and reductions across lanes and blocks.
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

struct Add {
  template <class Number>
  __device__ Number operator()(Number a, Number b) const {
    return a + b;
  }
};

// Gives every lane the result for its group of `lanes` neighbours, a power of two.
template <class Number, class Combine>
__device__ Number reduce_across_lanes(Number value, Combine combine, int lanes = warp_size) {
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    if (distance >= lanes) break;
    value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
  }
  return value;
}

template <class Number>
__device__ Number sum_across_lanes(Number value, int lanes = warp_size) {
  return reduce_across_lanes(value, Add(), lanes);
}

// The sum over this lane and all lower ones in its group.
template <class Number>
__device__ Number running_sum_across_warp(Number value, int lanes = warp_size) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    const Number lower = __shfl_up_sync(all_lanes, value, distance);
    if ((threadIdx.x & (lanes - 1)) >= distance) value += lower;
  }
  return value;
}

// Gives every thread the result for a block of whole warps.
template <class Number, class Combine>
__device__ Number reduce_across_block(Number value, Combine combine, Number identity) {
  __shared__ Number of_warp[warp_size];
  value = reduce_across_lanes(value, combine);
  __syncthreads();  // An earlier call may still be reading.
  if (lane_in_warp() == 0) of_warp[threadIdx.x / warp_size] = value;
  __syncthreads();
  const bool has_warp = lane_in_warp() < blockDim.x / warp_size;
  return reduce_across_lanes(has_warp ? of_warp[lane_in_warp()] : identity, combine);
}

template <class Number>
__device__ Number sum_across_block(Number value) {
  return reduce_across_block(value, Add(), Number());
}
