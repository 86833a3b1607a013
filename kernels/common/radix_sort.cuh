// A stable sort of entries by the row that each names: 8 bits a pass, lowest first.
// Threads: a block is one warp, which owns a tile of consecutive entries and takes them 32 at a
// time, in order. Counts are integers, so the result does not depend on scheduling.
#pragma once

#include "threads.cuh"

constexpr int digit_bits = 8;
constexpr int digit_count = 1 << digit_bits;

struct alignas(8) Keyed {
  int row;
  int entry;

  __device__ int digit(int pass) const { return (row >> (pass * digit_bits)) % digit_count; }
};

// Threads: one for each entry.
template <class Index>
__global__ void key_entries(Keyed* keyed, const Index* indices, int n) {
  const int64_t entry = thread_in_grid();
  if (entry < n) keyed[entry] = {static_cast<int>(indices[entry]), static_cast<int>(entry)};
}

// Phase 1: counts[digit][tile] is how many of the tile's entries have the digit.
__global__ void count_digits(int* counts, const Keyed* keyed, int n, int tile_size, int pass) {
  __shared__ int tally[digit_count];
  for (int digit = threadIdx.x; digit < digit_count; digit += warp_size) tally[digit] = 0;
  __syncwarp();

  const int first = blockIdx.x * tile_size;
  const int size = min(tile_size, n - first);
  for (int i = threadIdx.x; i < size; i += warp_size) {
    atomicAdd(&tally[keyed[first + i].digit(pass)], 1);
  }
  __syncwarp();

  for (int digit = threadIdx.x; digit < digit_count; digit += warp_size) {
    counts[static_cast<int64_t>(digit) * gridDim.x + blockIdx.x] = tally[digit];
  }
}

// Replaces each of `size` counts by the sum of those before it, and returns the total.
__device__ inline int scan_by_warp(int* sums_before, const int* counts, int size) {
  int total = 0;
#pragma unroll 1
  for (int first = 0; first < size; first += warp_size) {
    const int i = first + lane_in_warp();
    const int count = i < size ? counts[i] : 0;
    const int running = total + running_sum_across_warp(count);
    if (i < size) sums_before[i] = running - count;
    total = __shfl_sync(all_lanes, running, warp_size - 1);
  }
  return total;
}

// Phase 2: each count becomes the number of entries with its digit in earlier tiles.
// Threads: a warp for each digit.
__global__ void scan_tiles(int* counts, int* digit_totals, int tiles) {
  const int64_t digit = thread_in_grid() / warp_size;
  const int total = scan_by_warp(counts + digit * tiles, counts + digit * tiles, tiles);
  if (lane_in_warp() == 0) digit_totals[digit] = total;
}

// The lanes, among those that are `present`, whose digit equals this lane's.
__device__ inline unsigned lanes_with_digit(int digit, bool present) {
  unsigned peers = __ballot_sync(all_lanes, present);
  for (int bit = 1; bit < digit_count; bit *= 2) {
    const unsigned with_bit = __ballot_sync(all_lanes, digit & bit);
    peers &= digit & bit ? with_bit : ~with_bit;
  }
  return peers;
}

// Phase 3: an entry goes behind all smaller digits, and all earlier entries with its own.
__global__ void place_entries(Keyed* to, const Keyed* from, const int* counts,
                              const int* digit_totals, int n, int tile_size, int pass) {
  __shared__ int next_place[digit_count];
  scan_by_warp(next_place, digit_totals, digit_count);
  for (int digit = threadIdx.x; digit < digit_count; digit += warp_size) {
    next_place[digit] += counts[static_cast<int64_t>(digit) * gridDim.x + blockIdx.x];
  }
  __syncwarp();

  const int first = blockIdx.x * tile_size;
  const int size = min(tile_size, n - first);
  for (int done = 0; done < size; done += warp_size) {
    const bool present = done + threadIdx.x < size;
    const Keyed item = present ? from[first + done + threadIdx.x] : Keyed{};
    const int digit = item.digit(pass);
    const unsigned peers = lanes_with_digit(digit, present);
    const int rank = __popc(peers & ((1U << threadIdx.x) - 1));
    if (present) to[next_place[digit] + rank] = item;
    __syncwarp();
    if (present && rank == 0) next_place[digit] += __popc(peers);
    __syncwarp();
  }
}
