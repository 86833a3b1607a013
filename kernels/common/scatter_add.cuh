// Adds one term for each entry into the row that the entry names, with no float atomics, so that
// every run gives the same bits. Once sorted, a row's entries form a segment.
// Accumulator: f32, partial sums too, rounded once.
//
// An op supplies a struct `Terms` with two functions over `Width` columns from `col`:
//   add(sum, entry, col)           adds the entry's term
//   finish(sum, row, count, col)   turns the sum of a row's `count` terms into its result
#pragma once

#include "pack.cuh"
#include "radix_sort.cuh"
#include "threads.cuh"

struct Segment {
  int begin;
  int end;
};

// The sorted entries are also cut into chunks of one size. A chunk that lies inside one segment is
// summed by its own threads, and so is each run of `fan_in` such sums, level upon level. That
// spreads a hot row over many blocks, and leaves no thread a long chain of loads.
constexpr int fan_in_bits = 5;
constexpr int fan_in = 1 << fan_in_bits;

struct Scatter {
  const Keyed* sorted;
  const Segment* segments;  // One for each row.
  float* chunk_sums;        // Rows of `cols`: n >> chunk_bits of them, then each higher level.
  int64_t cols;
  int rows;
  int n;
  int chunk_bits;

  // The entries that one sum of a level covers are 1 << bits(level).
  __device__ int bits(int level) const { return chunk_bits + level * fan_in_bits; }

  __device__ bool is_in_one_segment(int level, int64_t chunk) const {
    const int64_t first = chunk << bits(level);
    const int64_t end = (chunk + 1) << bits(level);
    return end <= n && sorted[first].row == sorted[end - 1].row;
  }

  __device__ float* sums(int level) const {
    int64_t below = 0;
    for (int lower = 0; lower < level; ++lower) below += n >> bits(lower);
    return chunk_sums + below * cols;
  }
};

// Phase 1. Threads: one for each sorted entry. `segments` starts zeroed, so other rows are empty.
__global__ void mark_segments(Segment* segments, const Keyed* sorted, int n) {
  const int64_t place = thread_in_grid();
  if (place >= n) return;
  const int row = sorted[place].row;
  if (place == 0 || sorted[place - 1].row != row) segments[row].begin = place;
  if (place == n - 1 || sorted[place + 1].row != row) segments[row].end = place + 1;
}

// Phase 2. Threads: one for each `Width` columns of each whole chunk.
template <class Terms, int Width>
__global__ void sum_chunks(Scatter scatter, Terms terms) {
  const auto [chunk, col] = cell_number(thread_in_grid(), scatter.cols, Width);
  if (!scatter.is_in_one_segment(0, chunk)) return;
  const Keyed* items = scatter.sorted + (chunk << scatter.chunk_bits);

  Floats<Width> sum = {};
#pragma unroll 2
  for (int i = 0; i < 1 << scatter.chunk_bits; ++i) terms.add(sum, items[i].entry, col);
  store(scatter.sums(0) + chunk * scatter.cols + col, sum);
}

// Phase 3, for each level from 1 up. Threads: one for each `Width` columns of each of its sums.
template <int Width>
__global__ void sum_level(Scatter scatter, int level) {
  const auto [chunk, col] = cell_number(thread_in_grid(), scatter.cols, Width);
  if (!scatter.is_in_one_segment(level, chunk)) return;
  const float* lower = scatter.sums(level - 1) + chunk * fan_in * scatter.cols + col;

  Floats<Width> sum = {};
#pragma unroll 4
  for (int i = 0; i < fan_in; ++i) accumulate(sum, load<Width>(lower + i * scatter.cols));
  store(scatter.sums(level) + chunk * scatter.cols + col, sum);
}

// Calls add(place) for the places that are in no whole run of 1 << bits, and returns those runs.
template <class AddPlace>
__device__ Segment add_fringes(Segment places, int bits, AddPlace add) {
  const Segment runs = {((places.begin - 1) >> bits) + 1, places.end >> bits};
  const int covered = max(runs.end - runs.begin, 0) << bits;
#pragma unroll 1
  for (int i = places.begin; i < places.end - covered; ++i) {
    add(i >> bits < runs.begin ? i : i + covered);
  }
  return runs;
}

// Phase 4. Threads: one for each `Width` columns of the output.
template <class T, class Terms, int Width>
__global__ void sum_rows(T* out, Scatter scatter, Terms terms) {
  const Cell cell = cell_number(thread_in_grid(), scatter.cols, Width);
  if (cell.row >= scatter.rows) return;
  const Segment segment = scatter.segments[cell.row];

  Floats<Width> sum = {};
  Segment chunks = add_fringes(segment, scatter.chunk_bits, [&](int place) {
    terms.add(sum, scatter.sorted[place].entry, cell.col);
  });
  for (int level = 0; chunks.begin < chunks.end; ++level) {
    const float* sums = scatter.sums(level) + cell.col;
    chunks = add_fringes(chunks, fan_in_bits, [&](int chunk) {
      accumulate(sum, load<Width>(sums + chunk * scatter.cols));
    });
  }
  terms.finish(sum, cell.row, segment.end - segment.begin, cell.col);
  store_rounded(out + cell.row * scatter.cols + cell.col, sum);
}
