// Row sums, one block a row, each with one fault or none. A comment marks the line to blame.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/block/block_reduce.cuh>

#define ROW_SUM(name) \
  template <class T>  \
  __global__ void name(T* out, const T* x, int cols)

constexpr int threads = 64;

template <class T>
__device__ float own_share(const T* x, int cols) {
  float sum = 0;
  for (int i = threadIdx.x; i < cols; i += threads) sum += float(x[blockIdx.x * cols + i]);
  return sum;
}

template <class T>
__device__ void finish(T* out, const float* shares, int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += shares[i];  // missing_barrier, never_written
  if (threadIdx.x == 0) out[blockIdx.x] = T(sum);
}

ROW_SUM(narrow_loop) {
  T sum = 0;
  for (int i = 0; i < cols; ++i) sum += x[blockIdx.x * cols + i];  // narrow_loop
  out[blockIdx.x] = sum;
}

ROW_SUM(round_trip) {
  T sum = 0;
  for (int i = 0; i < cols; ++i) {
    const float next = float(sum) + float(x[blockIdx.x * cols + i]);  // round_trip
    sum = T(next);
  }
  out[blockIdx.x] = sum;
}

ROW_SUM(narrow_atomics) {
  if (threadIdx.x == 0) out[blockIdx.x] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < cols; i += threads)
    atomicAdd(out + blockIdx.x, x[blockIdx.x * cols + i]);  // narrow_atomics
}

ROW_SUM(swap_loop) {
  __shared__ T pair[2];
  auto* word = reinterpret_cast<unsigned*>(pair);
  if (threadIdx.x == 0) *word = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < cols; i += threads) {
    for (unsigned seen = *word, guess = ~seen; seen != guess;) {
      guess = seen;
      const half sum =
          __hadd(__ushort_as_half(guess >> 16), half(x[blockIdx.x * cols + i]));  // swap_loop
      seen = atomicCAS(word, guess, (guess & 0xFFFF) | __half_as_ushort(sum) << 16);
    }
  }
  __syncthreads();
  out[blockIdx.x] = pair[1];
}

ROW_SUM(overflows) {
  __shared__ float shares[threads];
  float top = -INFINITY;
  for (int i = 0; i < cols; ++i) top = fmaxf(top, fabsf(float(x[blockIdx.x * cols + i])));
  const float scale = expf(top + 100);  // overflows
  shares[threadIdx.x] = own_share(x, cols) * scale / scale;
  __syncthreads();
  finish(out, shares, threads);
}

ROW_SUM(missing_barrier) {
  __shared__ float shares[threads];
  shares[threadIdx.x] = 0;
  __syncthreads();
  shares[threadIdx.x] = own_share(x, cols);
  finish(out, shares, threads);
}

ROW_SUM(never_written) {
  __shared__ float shares[threads + 1];
  shares[threadIdx.x] = own_share(x, cols);
  __syncthreads();
  finish(out, shares, threads + 1);
}

// The first read of `spare` is harmless. The second is not, though fmaxf swallows a NaN.
ROW_SUM(swallowed) {
  __shared__ float shares[threads];
  __shared__ volatile float spare[2];
  const float dropped = spare[0];
  const float floor = spare[1];  // swallowed
  shares[threadIdx.x] = fmaxf(own_share(x, cols), cols < 0 ? dropped : floor);
  __syncthreads();
  finish(out, shares, threads);
}

ROW_SUM(unset_flag) {
  __shared__ float shares[threads];
  __shared__ volatile int is_wanted;
  shares[threadIdx.x] = own_share(x, cols);
  __syncthreads();
  if (is_wanted) finish(out, shares, threads);  // unset_flag
}

ROW_SUM(past_the_end) {
  out[blockIdx.x] = __ldg(x + gridDim.x * cols);  // past_the_end
}

ROW_SUM(changes_input) {
  out[blockIdx.x] = T(own_share(x, cols));
  const_cast<unsigned short*>(reinterpret_cast<const unsigned short*>(x))[0] = 1;  // changes_input
}

// Only the addresses differ late in the row, where the ration of watched accesses is used up.
ROW_SUM(late_race) {
  __shared__ volatile float shares[threads];
  const int slot = threadIdx.x;
  shares[slot] = 0;
  for (int i = 0; i < 64 * cols; ++i) {
    const float term = i % 64 == slot ? float(x[blockIdx.x * cols + i / 64]) : 0;
    shares[slot ^ (i / 60000 * 32)] += term;  // late_race
  }
  __syncthreads();
  if (slot == 0) out[blockIdx.x] = T(shares[0] + 1);
}

ROW_SUM(misaligned) {
  out[blockIdx.x] = T(*reinterpret_cast<const float*>(x + 1));  // misaligned
}

ROW_SUM(deadlock) {
  asm volatile("bar.sync %0, 64;" ::"r"(threadIdx.x / 32));  // deadlock
}

ROW_SUM(endless) {
  while (cols > 0) asm volatile("");  // endless
}

ROW_SUM(not_emulated) {
  asm volatile("vadd4.u32.u32.u32 %0, %0, %0, %0;" : "+r"(cols));  // not_emulated
}

ROW_SUM(drops_what_it_reads) {
  __shared__ volatile float shares[2 * threads];
  shares[threadIdx.x] = own_share(x, cols);
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 2 * threads; ++i) {
    const float share = shares[i];
    sum += i < threads ? share : 0;
  }
  out[blockIdx.x] = T(sum);
}

ROW_SUM(with_cub) {
  using Reduce = cub::BlockReduce<float, threads>;
  __shared__ Reduce::TempStorage storage;
  const float sum = Reduce(storage).Sum(own_share(x, cols));
  if (threadIdx.x == 0) out[blockIdx.x] = T(sum);
}

ROW_SUM(with_groups) {
  namespace cg = cooperative_groups;
  const auto tile = cg::tiled_partition<threads>(cg::this_thread_block());
  const float zero = cg::reduce(tile, 0.0F, cg::plus<float>());
  out[blockIdx.x] = T(cg::reduce(tile, own_share(x, cols) + zero, cg::plus<float>()));
}
