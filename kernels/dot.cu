// dot, in two launches, so that the order of its additions is the same in every run.
// Threads: a grid-stride loop over packs of `Width` elements; then one block adds the blocks' sums.
// Accumulator: f32, partial sums too, rounded once.
#include <cub/block/block_reduce.cuh>

#include "common/pack.cuh"
#include "common/threads.cuh"

constexpr int block_size = 256;

// `Width` is 1 unless both strides are.
template <class T, int Width>
__global__ void dot_by_block(float* __restrict__ block_sums, const T* __restrict__ x, int64_t incx,
                             const T* __restrict__ y, int64_t incy, int64_t n) {
  if (Width > 1) incx = incy = 1;  // Spares the multiplies.

  // Phase 1: whole packs.
  const int64_t stride = static_cast<int64_t>(gridDim.x) * block_size * Width;
  int64_t i = thread_in_grid() * Width;
  float sum = 0;
#pragma unroll 2
  for (; i + Width <= n; i += stride) {
    sum = add_products(sum, load_floats<Width>(x + i * incx), load_floats<Width>(y + i * incy));
  }

  // Phase 2: one thread has stopped at the ragged end.
#pragma unroll 1
  for (; Width > 1 && i < n; ++i) {
    sum = add_products(sum, load_floats<1>(x + i), load_floats<1>(y + i));
  }

  // Phase 3: the block's sum.
  using BlockReduce = cub::BlockReduce<float, block_size>;
  __shared__ typename BlockReduce::TempStorage storage;
  sum = BlockReduce(storage).Sum(sum);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = sum;
}

template <class Out>
__global__ void add_block_sums(Out* out, const float* block_sums, int blocks) {
  const float sum = sum_across_block(threadIdx.x < blocks ? block_sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) *out = static_cast<Out>(sum);
}
