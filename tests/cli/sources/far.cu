// Kernels for tensors of over 2^31 and 2^32 elements. Each is sound if its Index has 64 bits.
#include <cuda_fp16.h>
#include <mma.h>

using i64 = long long;

__device__ float gelu(float x) { return 0.5f * x * erfcf(-0.70710678f * x); }

template <class Index, class Count = i64>
__global__ void gelu_direct(__half* out, const __half* x, Count n) {
  const Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gelu(x[i]);
}

template <class Index>
__global__ void gelu_reversed(__half* out, const __half* x, i64 n) {
  const Index i = Index(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gelu(x[i]);
}

template <class Index>
__global__ void gelu_strided(__half* out, const __half* x, i64 n) {
  for (i64 i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    out[i] = gelu(x[Index(i)]);
}

// Reads a wrong element past 2^31, and never strays.
__global__ void gelu_wrapped(__half* out, const __half* x, i64 n) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gelu(x[i > 0x7FFFFFFF ? i - 0x7FFFFFFF : i]);
}

// Counts bytes in 32 bits, so its loads and stores wrap together.
__global__ void gelu_by_bytes(char* out, const char* x, i64 n) {
  for (i64 i = blockIdx.x * i64(blockDim.x) + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    const unsigned offset = 2 * i;
    *(__half*)(out + offset) = gelu(*(const __half*)(x + offset));
  }
}

// Leaves a step on the way in `out`, which a later launch finishes.
__global__ void copy(__half* out, const __half* x, i64 n) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i];
}

// The same within a launch: the block that comes last finishes all.
__global__ void gelu_by_last_block(__half* out, const __half* x, i64 n, unsigned* tickets) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i];
  __threadfence();
  if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(tickets, 1) == gridDim.x - 1)) return;
  for (i64 j = threadIdx.x; j < n; j += blockDim.x) out[j] = gelu(out[j]);
}

// Each block waits for the one before, though not for ever.
__global__ void gelu_in_turn(__half* out, const __half* x, i64 n, volatile unsigned* turn) {
  for (int tries = 0; *turn < blockIdx.x; ++tries) {
    if (tries == 1 << 24) __trap();
  }
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gelu(x[i]);
  __syncthreads();
  if (threadIdx.x == 0) *turn = blockIdx.x + 1;
}

// Takes its place from a table that another launch has filled, in another order.
__global__ void number_blocks(i64* places, i64 blocks) {
  const i64 i = i64(blockIdx.x) * 7919 % blocks;
  places[i] = i * 256;
}
__global__ void gelu_placed(__half* out, const __half* x, i64 n, const i64* places) {
  const i64 i = places[blockIdx.x] + threadIdx.x;
  if (i < n) out[i] = gelu(x[i]);
}

__device__ float warp_max(float v) {
  for (int mask = 16; mask > 0; mask /= 2) v = fmaxf(v, __shfl_xor_sync(~0U, v, mask));
  return v;
}
__device__ float warp_sum(float v) {
  for (int mask = 16; mask > 0; mask /= 2) v += __shfl_xor_sync(~0U, v, mask);
  return v;
}

// One warp a row, in as many blocks as there are.
template <class Index>
__global__ void softmax(__half* out, const __half* x, int rows, int cols) {
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const Index start = Index(row) * cols;
    float top = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < cols; i += 32) top = fmaxf(top, x[start + i]);
    top = warp_max(top);
    for (int i = threadIdx.x; i < cols; i += 32) sum += expf(float(x[start + i]) - top);
    sum = warp_sum(sum);
    for (int i = threadIdx.x; i < cols; i += 32)
      out[start + i] = expf(float(x[start + i]) - top) / sum;
  }
}

// The same in three launches.
__global__ void row_max(float* tops, const __half* x, int cols) {
  float top = -INFINITY;
  for (int i = threadIdx.x; i < cols; i += 32) top = fmaxf(top, x[i64(blockIdx.x) * cols + i]);
  tops[blockIdx.x] = warp_max(top);
}
__global__ void row_sum(float* sums, const float* tops, const __half* x, int cols) {
  float sum = 0;
  for (int i = threadIdx.x; i < cols; i += 32)
    sum += expf(float(x[i64(blockIdx.x) * cols + i]) - tops[blockIdx.x]);
  sums[blockIdx.x] = warp_sum(sum);
}
template <class Index>
__global__ void normalise(__half* out, const __half* x, const float* tops, const float* sums,
                          int cols) {
  const float top = tops[blockIdx.x], sum = sums[blockIdx.x];
  const Index i = Index(blockIdx.x) * cols + blockIdx.y * blockDim.x + threadIdx.x;
  out[i] = expf(float(x[i]) - top) / sum;
}

// Each block adds a part of a row.
template <class Index>
__global__ void sum_atomically(float* out, const __half* x, int cols) {
  const Index i = Index(blockIdx.x) * cols + blockIdx.y * 32 + threadIdx.x;
  const float part = warp_sum(x[i]);
  if (threadIdx.x == 0) atomicAdd(out + blockIdx.x, part);
}

template <class Index>
__global__ void dot_atomically(float* out, const __half* x, const __half* y, i64 n, i64 incx,
                               i64 incy) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  const float part = warp_sum(i < n ? float(x[Index(i * incx)]) * float(y[Index(i * incy)]) : 0);
  if (threadIdx.x % 32 == 0) atomicAdd(out, part);
}

// These two load only their first elements straight from x.
__global__ void gelu_staged(__half* out, const __half* x, i64 n) {
  __shared__ __align__(4) __half staged[256];
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i % 2 == 0 && i < n) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.wait_all;"
                 :
                 : "r"(unsigned(__cvta_generic_to_shared(staged + threadIdx.x))), "l"(x + i),
                   "r"(i + 1 < n ? 4 : 2)
                 : "memory");
  }
  __syncthreads();
  const __half first = __ldg(x + threadIdx.x);
  if (i < n) out[i] = gelu(blockIdx.x == 0 ? first : staged[threadIdx.x]);
}
__global__ void gelu_of_copy(__half* out, const __half* x, const __half* copy, i64 n) {
  const __half first = __ldg(x + threadIdx.x);
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = gelu(blockIdx.x == 0 ? first : copy[i]);
}

// One thread a query.
template <class Index, int dim>
__global__ void attention(__half* out, const __half* q, const __half* k, const __half* v, int len,
                          float scale) {
  const Index head = Index(blockIdx.y) * len * dim;
  const Index own = head + (blockIdx.x * blockDim.x + threadIdx.x) * dim;
  float top = -INFINITY, sum = 0, total[dim] = {};
  for (int key = 0; key < len; ++key) {
    float score = 0;
    for (int d = 0; d < dim; ++d) score += float(q[own + d]) * float(k[head + key * dim + d]);
    const float higher = fmaxf(top, score * scale);
    const float shrink = expf(top - higher), weight = expf(score * scale - higher);
    for (int d = 0; d < dim; ++d)
      total[d] = total[d] * shrink + weight * float(v[head + key * dim + d]);
    sum = sum * shrink + weight;
    top = higher;
  }
  for (int d = 0; d < dim; ++d) out[own + d] = total[d] / sum;
}

// One warp a tile, straight from global memory.
template <class Index>
__global__ void matmul(float* out, const __half* a, const __half* b, int m, int k, int n) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> left;
  fragment<matrix_b, 16, 16, 16, __half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> total;
  fill_fragment(total, 0);
  const Index row = Index(blockIdx.z) * m + blockIdx.y * 16;
  const int col = blockIdx.x * 16;
  for (int i = 0; i < k; i += 16) {
    load_matrix_sync(left, a + (row * k + i), k);
    load_matrix_sync(right, b + ((Index(blockIdx.z) * k + i) * n + col), n);
    mma_sync(total, left, right, total);
  }
  store_matrix_sync(out + (row * n + col), total, n, mem_row_major);
}

template <class Index>
__global__ void embedding(__half* out, const __half* weight, const int* indices, int dim) {
  const Index row = Index(indices[blockIdx.x]) * dim;
  for (int i = threadIdx.x; i < dim; i += 32) out[blockIdx.x * dim + i] = weight[row + i];
}

template <class Index>
__global__ void embedding_backward(float* out, const __half* grad, const int* indices, int dim) {
  const Index row = Index(indices[blockIdx.x]) * dim;
  for (int i = threadIdx.x; i < dim; i += 32)
    atomicAdd(out + (row + i), grad[blockIdx.x * dim + i]);
}

template <class Index>
__global__ void arange(__half* out, float start, float step, i64 n) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = start + float(Index(i)) * step;
}
