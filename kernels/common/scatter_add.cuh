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
// summed by its own threads, which spreads a hot row over many blocks.
struct Scatter {
  const Keyed* sorted;
  const Segment* segments;  // One for each row.
  float* chunk_sums;        // [n / chunk_size, cols]
  int64_t cols;
  int rows;
  int n;
  int chunk_size;  // A power of two.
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
  if (chunk >= scatter.n / scatter.chunk_size) return;
  const Keyed* items = scatter.sorted + chunk * scatter.chunk_size;
  if (items[0].row != items[scatter.chunk_size - 1].row) return;

  Floats<Width> sum = {};
#pragma unroll 2
  for (int i = 0; i < scatter.chunk_size; ++i) terms.add(sum, items[i].entry, col);
  store(scatter.chunk_sums + chunk * scatter.cols + col, sum);
}

// Phase 3. Threads: one for each `Width` columns of the output.
template <class T, class Terms, int Width>
__global__ void sum_rows(T* out, Scatter scatter, Terms terms) {
  const auto [row, col] = cell_number(thread_in_grid(), scatter.cols, Width);
  if (row >= scatter.rows) return;
  const Segment segment = scatter.segments[row];

  Floats<Width> sum = {};
  for (int place = segment.begin; place < segment.end;) {
    if ((place & (scatter.chunk_size - 1)) == 0 && segment.end - place >= scatter.chunk_size) {
      const int64_t chunk = place / scatter.chunk_size;
      accumulate(sum, load<Width>(scatter.chunk_sums + chunk * scatter.cols + col));
      place += scatter.chunk_size;
    } else {
      terms.add(sum, scatter.sorted[place++].entry, col);
    }
  }
  terms.finish(sum, row, segment.end - segment.begin, col);
  store_rounded(out + row * scatter.cols + col, sum);
}
