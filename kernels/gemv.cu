// gemv. Memory bounds it, so it reads a once, in packs of `Width`, and needs no tensor cores.
// Accumulator: f32, partial sums too, rounded once.
#include "common/any_output.cuh"

constexpr int threads = 256;

// a is m x k. Threads: `lanes` for each row, a power of two up to a warp.
template <class T, int Width>
__global__ void gemv_by_rows(AnyOutput<T> out, const T* __restrict__ a, const T* __restrict__ x,
                             int64_t m, int64_t k, int lanes) {
  const auto [row, lane] = cell_number(thread_in_grid(), lanes, 1);
  float sum = 0;
#pragma unroll 1
  for (int64_t at = lane * Width; row < m && at < k; at += lanes * Width) {
    sum = add_products(sum, load_floats<Width>(a + row * k + at), load_floats<Width>(x + at));
  }
  sum = sum_across_lanes(sum, lanes);
  if (row < m && lane == 0) out.set(row, sum);
}

// a is k x m. Threads: x over packs of columns, and y, a power of two, over rows. A tall matrix
// gets blocks only 64 bytes wide, so that there are enough of them to fill the GPU.
template <class T, int Width>
__global__ void gemv_by_columns(AnyOutput<T> out, const T* __restrict__ a, const T* __restrict__ x,
                                int64_t m, int64_t k) {
  // Phase 1: each thread's share of the rows.
  const int64_t col = thread_in_grid() * Width;
  Floats<Width> sums = {};
#pragma unroll 4
  for (int64_t at = threadIdx.y; col < m && at < k; at += blockDim.y) {
    accumulate(sums, load_floats<Width>(a + at * m + col), static_cast<float>(x[at]));
  }

  // Phase 2: a tree over y.
  __shared__ Floats<Width> partials[threads];
  Floats<Width>* mine = &partials[threadIdx.y * blockDim.x + threadIdx.x];
  *mine = sums;
  for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.y < half) accumulate(*mine, mine[half * blockDim.x]);
  }
  if (threadIdx.y > 0 || col >= m) return;
#pragma unroll 1
  for (int i = 0; i < Width; ++i) out.set(col + i, (*mine)[i]);
}
