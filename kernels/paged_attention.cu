// Attention for one query of each sequence, over a paged cache. It reads no slot past a length.
// Threads: a block for each head of each sequence. Its warps take the keys in turn, and a warp's
// lanes take the columns.
// Accumulator: f32, and weights stay in f32.
#include "common/online_softmax.cuh"
#include "common/pack.cuh"
#include "common/threads.cuh"

template <class T, class Index>
struct PagedAttention {
  T* out;
  const T* q;
  const T* k_cache;
  const T* v_cache;
  const Index* block_tables;
  const Index* lengths;
  int heads, kv_heads, dim;
  int block_size, max_blocks;
  float scale;

  // Where a key starts in either cache.
  __device__ int64_t start_of(int64_t seq, unsigned key, int kv_head) const {
    const int64_t block = block_tables[seq * max_blocks + key / block_size];
    return ((block * block_size + key % block_size) * kv_heads + kv_head) * dim;
  }
};

constexpr int warps = 4;

// For dim up to `Dim`.
template <class T, class Index, int Dim>
__global__ void __launch_bounds__(warps* warp_size) paged_attention(PagedAttention<T, Index> p) {
  constexpr int lane_cols = Dim / warp_size;
  const int64_t line = blockIdx.x;
  const int64_t seq = blockIdx.x / p.heads;
  const int kv_head = blockIdx.x % p.heads / (p.heads / p.kv_heads);
  const int warp = threadIdx.x / warp_size;
  const auto load_share = [&](const T* row) {
    Floats<lane_cols> share;
#pragma unroll
    for (int i = 0; i < lane_cols; ++i) {
      const int col = i * warp_size + lane_in_warp();
      share[i] = col < p.dim ? static_cast<float>(row[col]) : 0;
    }
    return share;
  };

  // Phase 1: each warp attends to its own keys.
  const auto q = load_share(p.q + line * p.dim);
  const int length = p.lengths[seq];
  OnlineSoftmax softmax;
  Floats<lane_cols> sums = {};
#pragma unroll 1
  for (int key = warp; key < length; key += warps) {
    const int64_t start = p.start_of(seq, key, kv_head);
    const auto k = load_share(p.k_cache + start);
    const auto v = load_share(p.v_cache + start);
    const auto [fade, weight] = softmax.add(sum_across_lanes(add_products(0, q, k)), p.scale);
    for (float& sum : sums) sum *= fade;
    accumulate(sums, v, weight);
  }

  // Phase 2: the warps' sums are brought to the largest of their maxima, and added.
  __shared__ float largest_of[warps];
  __shared__ float total_of[warps];
  __shared__ float sums_of[warps][Dim];
  if (lane_in_warp() == 0) {
    largest_of[warp] = softmax.largest;
    total_of[warp] = softmax.total;
  }
#pragma unroll
  for (int i = 0; i < lane_cols; ++i) sums_of[warp][i * warp_size + lane_in_warp()] = sums[i];
  __syncthreads();

  float largest = -INFINITY;
  for (const float of_warp : largest_of) largest = fmaxf(largest, of_warp);
#pragma unroll 1
  for (int col = threadIdx.x; col < p.dim; col += warps * warp_size) {
    float total = 0;
    float sum = 0;
    for (int i = 0; i < warps; ++i) {
      const float fade = __expf(largest_of[i] - finite_shift(largest));
      total = fmaf(fade, total_of[i], total);
      sum = fmaf(fade, sums_of[i][col], sum);
    }
    p.out[line * p.dim + col] = static_cast<T>(length > 0 ? sum / total : 0);
  }
}
