// Kernels that are sound unless FAULT names one of their faults. Each fault shows only at sizes
// that people use, or on inputs that random data never holds.
#include <cuda_bf16.h>

#include <cstdint>

enum Fault { none, stuck_tile, clamped_a, clamped_b, no_row_loop, head_128, max_1e6, max_1e30 };
constexpr Fault fault = FAULT;

using T = __nv_bfloat16;
constexpr int tile = 32;

// A block of 32 x 8 threads for each tile, with a faster path for whole ones.
__global__ void matmul(T* out, const T* a, const T* b, int m, int k, int n) {
  __shared__ float as[tile][tile], bs[tile][tile];
  const int tiles_across = (n + tile - 1) / tile;
  const int top = blockIdx.x / tiles_across * tile;
  const int left = blockIdx.x % tiles_across * tile;
  const int col = left + threadIdx.x;
  const bool is_whole = top + tile <= m && left + tile <= n && k % tile == 0;
  float sums[4] = {};
  for (int step = 0; step < k; step += tile) {
    const int from = fault == stuck_tile && is_whole ? step % 64 : step;
    for (int i = threadIdx.y; i < tile; i += 8) {
      const float x = a[min(top + i, m - 1) * k + min(from + threadIdx.x, k - 1)];
      const float y = b[min(from + i, k - 1) * n + min(col, n - 1)];
      as[i][threadIdx.x] = from + threadIdx.x < k || fault == clamped_a ? x : 0;
      bs[i][threadIdx.x] = from + i < k || fault == clamped_b ? y : 0;
    }
    __syncthreads();
    for (int i = 0; i < tile; ++i) {
      for (int r = 0; r < 4; ++r) sums[r] += as[threadIdx.y + 8 * r][i] * bs[i][threadIdx.x];
    }
    __syncthreads();
  }
  for (int r = 0; r < 4; ++r) {
    const int row = top + threadIdx.y + 8 * r;
    if (row < m && col < n) out[row * n + col] = sums[r];
  }
}

__device__ float warp_sum(float x) {
  for (int distance = 16; distance > 0; distance /= 2) x += __shfl_xor_sync(~0U, x, distance);
  return x;
}

// A warp for each row. Wide rows get a grid of at most 132 blocks.
__global__ void softmax(T* out, const T* x, int rows, int cols) {
  for (int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* logits = x + row * cols;
    float top = -INFINITY;
    for (int i = threadIdx.x; i < cols; i += 32) top = fmaxf(top, logits[i]);
    for (int d = 16; d > 0; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, d));
    float sum = 0;
    for (int i = threadIdx.x; i < cols; i += 32) sum += expf(float(logits[i]) - top);
    sum = warp_sum(sum);
    for (int i = threadIdx.x; i < cols; i += 32)
      out[row * cols + i] = expf(float(logits[i]) - top) / sum;
    if (fault == no_row_loop) break;
  }
}

// A warp for each query, which takes one key at a time.
__global__ void attention(T* out, const T* q, const T* k, const T* v, int q_len, int kv_len,
                          int dim, float scale) {
  const int64_t first_key = int64_t{blockIdx.x} / q_len * kv_len;
  const int64_t start = int64_t{blockIdx.x} * dim;
  float top = fault == max_1e6 ? -1e6F : fault == max_1e30 ? -1e30F : -INFINITY;
  float sum = 0;
  float sums[4] = {};
  for (int key = 0; key < (fault == head_128 && dim == 128 ? min(kv_len, 16) : kv_len); ++key) {
    const int64_t at = (first_key + key) * dim;
    float score = 0;
    for (int i = threadIdx.x; i < dim; i += 32) score += float(q[start + i]) * float(k[at + i]);
    score = warp_sum(score) * scale;
    const float rescale = __expf(top - fmaxf(top, score));
    top = fmaxf(top, score);
    const float weight = __expf(score - top);
    sum = sum * rescale + weight;
    for (int r = 0, i = threadIdx.x; r < 4 && i < dim; ++r, i += 32)
      sums[r] = sums[r] * rescale + weight * float(v[at + i]);
  }
  for (int r = 0, i = threadIdx.x; r < 4 && i < dim; ++r, i += 32) out[start + i] = sums[r] / sum;
}
