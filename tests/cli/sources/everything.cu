// A source as people write them. Each kernel doubles 64 floats, in its own way.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <factor.h>

#include <algorithm>
#include <cub/block/block_scan.cuh>
#include <iostream>
#include <vector>

namespace cg = cooperative_groups;

__constant__ float factors[2] = {1, FACTOR};
__device__ float factor = DEFINED;

static __global__ void __launch_bounds__(64, 2) is_static(float* out, const float* x) {
  out[threadIdx.x] = x[threadIdx.x] * factors[blockDim.x / 64];
}

namespace {
__global__ void is_anonymous(float* out, const float* x) {
  out[threadIdx.x] = x[threadIdx.x] * factor;
}
}  // namespace

namespace outer::inner {
template <class T, int Threads>
__global__ void with_cub(T* out, const T* x) {
  using Scan = cub::BlockScan<T, Threads>;
  __shared__ typename Scan::TempStorage storage;
  T sum;
  Scan(storage).InclusiveSum(T(1), sum);
  out[threadIdx.x] = x[threadIdx.x] * (sum - threadIdx.x + 1);
}
}  // namespace outer::inner

extern "C" __global__ void with_groups(float* out, const float* x) {
  const auto pair = cg::tiled_partition<2>(cg::this_thread_block());
  out[threadIdx.x] = x[threadIdx.x] * cg::reduce(pair, 1.0f, cg::plus<float>());
}

__global__ void overloaded(double* out, const double* x) { out[threadIdx.x] = x[threadIdx.x]; }

__global__ void overloaded(float* out, const float* x) {
  asm("add.f32 %0, %1, %1;" : "=f"(out[threadIdx.x]) : "f"(x[threadIdx.x]));
}

__global__ void is_specific(float* out, const float* x) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  out[threadIdx.x] = x[threadIdx.x] * std::max(threadIdx.y, 2U);
#endif
}

__global__ void is_typed(float4* out, const float4* x, const half2* none, size_t n, bool twice) {
  if (threadIdx.x >= n / 4 || none != nullptr) return;
  const float4 v = x[threadIdx.x];
  const float by = twice ? 2 : 1;
  out[threadIdx.x] = make_float4(v.x * by, v.y * by, v.z * by, v.w * by);
}

int main() {
  std::vector<float> unused(64);
  is_static<<<1, 64>>>(nullptr, nullptr);
  std::cout << cudaGetErrorString(cudaDeviceSynchronize()) << '\n';
}
