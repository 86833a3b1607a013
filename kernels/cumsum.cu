// cumsum along each row.
// Threads: a team for each slice (common/slices.cuh), which walks along it a pack a thread at a
// time. Accumulator: f32, and each output is rounded once.
#include <cub/block/block_scan.cuh>

#include "common/statistics.cuh"

struct Scanned {
  float before;  // The sum over the lower members.
  float total;
};

// `before` is never found by subtracting a member's own value, which could be huge or infinite.
template <bool WholeBlock>
__device__ Scanned scan_across(const Team& team, float value) {
  Scanned scanned;
  if constexpr (WholeBlock) {
    using BlockScan = cub::BlockScan<float, largest_team, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ typename BlockScan::TempStorage storage;
    __syncthreads();  // An earlier call may still be reading.
    BlockScan(storage).ExclusiveSum(value, scanned.before, scanned.total);
  } else {
    const float running = running_sum_across_warp(value, team.size);
    const float lower = __shfl_up_sync(all_lanes, running, 1);
    scanned = {team.member == 0 ? 0 : lower,
               __shfl_sync(all_lanes, running, team.size - 1, team.size)};
  }
  return scanned;
}

// Packs are aligned in memory, so the first and the last may reach outside the slice.
template <int Width, class T>
__device__ Pack<T, Width> load_clipped(const T* slice, int64_t col, int64_t size) {
  if (col >= 0 && col + Width <= size) return load<Width>(slice + col);
  Pack<T, Width> pack = {};
  if (col >= size) return pack;
  const int from = col < 0 ? -col : 0;
  const int end = min(size - col, static_cast<int64_t>(Width));
  for (int i = 0; i < Width; ++i) {
    if (i >= from && i < end) pack[i] = slice[col + i];
  }
  return pack;
}

template <int Width, class T>
__device__ void store_clipped(T* slice, int64_t col, int64_t size, const Pack<T, Width>& pack) {
  if (col >= 0 && col + Width <= size) return store_anywhere(slice + col, pack);
  if (col >= size) return;
  const int from = col < 0 ? -col : 0;
  const int end = min(size - col, static_cast<int64_t>(Width));
  for (int i = 0; i < Width; ++i) {
    if (i >= from && i < end) slice[col + i] = pack[i];
  }
}

// Where rows are cut into parts, measure_parts() has filled `of_parts`.
template <class T, bool WholeBlock>
__global__ void __launch_bounds__(largest_team)
    cumsum(T* __restrict__ out, const T* __restrict__ x, const Total* __restrict__ of_parts,
           Slices slices) {
  constexpr int width = full_width<T>;
  const Slice slice(slices);
  const Team& team = slice.team;
  x += slice.start;
  out += slice.start;

  // Phase 1: the sum of the row's earlier parts.
  float carry = 0;
  if (WholeBlock && slice.part > 0) {
    carry = merge_parts(of_parts + slice.row * slices.parts, slice.part, team).sum;
  }

  // Phase 2: scan. All teams of a warp take the same number of steps, since they shuffle together.
  const int stride = team.size * width;
  const int lead = misalignment<width>(x);
  int64_t col = team.member * width - lead;
  Pack<T, width> next = load_clipped<width>(x, col, slice.size);
#pragma unroll 1
  for (int64_t left = slice.size + lead; __any_sync(all_lanes, left > 0); left -= stride) {
    Floats<width> sums = convert<float>(next);
    next = load_clipped<width>(x, col + stride, slice.size);  // In flight during the scan.

    for (int i = 1; i < width; ++i) sums[i] += sums[i - 1];
    const Scanned scanned = scan_across<WholeBlock>(team, sums[width - 1]);
    for (float& sum : sums) sum += carry + scanned.before;
    carry += scanned.total;

    store_clipped(out, col, slice.size, convert<T>(sums));
    col += stride;
  }
}
