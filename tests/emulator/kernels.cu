// Ordinary CUDA, for the emulator to run as nvcc compiles it.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cstdio>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

namespace cg = cooperative_groups;

constexpr int threads = 128;

struct Shift {
  double scale;
  char tag;
  int offsets[4];
};

__device__ int counter = 100;
__device__ int* counter_address = &counter;
__constant__ short squares[4] = {0, 1, 4, 9};

__device__ __noinline__ Shift rotated(Shift shift, int by) {
  Shift result = shift;
  for (int i = 0; i < 4; ++i) result.offsets[i] = shift.offsets[(i + by) % 4];
  return result;
}

extern "C" {

__global__ void softmax(const __half* in, __half* out, int columns) {
  using Reduce = cub::BlockReduce<float, threads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float shared;
  const auto across_block = [&](float value, auto combine) {
    value = Reduce(storage).Reduce(value, combine);
    if (threadIdx.x == 0) shared = value;
    __syncthreads();
    return shared;
  };
  in += std::size_t{blockIdx.x} * columns;
  out += std::size_t{blockIdx.x} * columns;
  float top = -INFINITY;
  for (int i = threadIdx.x; i < columns; i += threads) top = fmaxf(top, in[i]);
  top = across_block(top, [](float a, float b) { return fmaxf(a, b); });
  float sum = 0;
  for (int i = threadIdx.x; i < columns; i += threads) sum += expf(float(in[i]) - top);
  sum = across_block(sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < columns; i += threads) out[i] = expf(float(in[i]) - top) / sum;
}

__global__ void sort_and_scan(int* values, int* sums) {
  using Sort = cub::BlockRadixSort<int, threads, 2>;
  using Scan = cub::BlockScan<int, threads>;
  __shared__ Sort::TempStorage sort_storage;
  __shared__ Scan::TempStorage scan_storage;
  int mine[2] = {values[2 * threadIdx.x], values[2 * threadIdx.x + 1]};
  Sort(sort_storage).Sort(mine);
  for (int i = 0; i < 2; ++i) values[2 * threadIdx.x + i] = mine[i];
  Scan(scan_storage).InclusiveSum(mine, mine);
  for (int i = 0; i < 2; ++i) sums[2 * threadIdx.x + i] = mine[i];
}

// Only every other tile of eight takes part.
__global__ void tile_sums(float* values) {
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  if (tile.meta_group_rank() % 2 != 0) return;
  values[threadIdx.x] = cg::reduce(tile, values[threadIdx.x], cg::plus<float>());
}

__global__ void maths(const float* in, double* out) {
  const float x = in[threadIdx.x];
  out += 6 * threadIdx.x;
  out[0] = sinf(x);
  out[1] = powf(x, 1.5f);
  out[2] = erff(x);
  out[3] = logf(x);
  out[4] = cos(double{x});
  out[5] = log1p(double{x});
}

__global__ void atomics(float* sum, __half* half_sum, __nv_bfloat162* pair_sum, int* top) {
  atomicAdd(sum, 0.5f);
  atomicAdd(half_sum + 1, __half(1));
  if (threadIdx.x == 0) atomicAdd(pair_sum, __nv_bfloat162(1, 2));
  atomicMax(top, blockIdx.x * blockDim.x + threadIdx.x);
}

__global__ void locked_count(int* lock, volatile int* count) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  *count = *count + 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void structs_and_variables(Shift shift, double* out) {
  const Shift mine = rotated(shift, threadIdx.x);
  out[threadIdx.x] = mine.scale * mine.offsets[0] + mine.tag + squares[threadIdx.x];
  if (threadIdx.x == 0) out[4] = ++*counter_address;
}

__global__ void report(int limit) {
  if (threadIdx.x == 2) printf("%d %5.2f %s %llx %c %u%%\n", -3, 1.5f, "text", 1ULL << 40, 'x', -1);
  assert(threadIdx.x < limit);
}

__global__ void read_past_end(const __half* in, __half* out, int* line) {
  *line = __LINE__ + 1;
  out[threadIdx.x] = __ldg(in + threadIdx.x + 1);
}
}
