// topk_softmax: the k largest of each row's softmax, and their places. Of equal logits, the first
// wins. Threads: up to a warp for each row. Accumulator: f32.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/threads.cuh"

// Every expert has another rank, which grows with its logit, even among ties and NaN.
__device__ inline uint64_t rank_of(float logit, unsigned expert) {
  const unsigned bits = __float_as_uint(logit);
  const unsigned ordered = bits >> 31 ? ~bits : bits | 0x80000000;
  return uint64_t{ordered} << 32 | ~expert;
}

template <class T, class Index>
__global__ void topk_softmax(float* __restrict__ out, Index* __restrict__ indices,
                             const T* __restrict__ x, int64_t rows, int experts, int k,
                             bool renormalize, int lanes) {
  // Lanes past the last row repeat it, to join in their warp's shuffles.
  const int64_t own_row = thread_in_grid() / lanes;
  const int64_t row = min(own_row, rows - 1);
  const int lane = threadIdx.x % lanes;
  const T* logits = x + row * experts;
  const auto logit = [&](int expert) { return static_cast<float>(logits[expert]); };

  // Phase 1: the winners in turn, each the best of those that rank below the one before.
  uint64_t last = 0;
  float top = 0;
  float winners_sum = 0;
  for (int turn = 0; turn < k; ++turn) {
    uint64_t best = 0;
    for (int expert = lane; expert < experts; expert += lanes) {
      const uint64_t rank = rank_of(logit(expert), expert);
      if (turn == 0 || rank < last) best = max(best, rank);
    }
    last = reduce_across_lanes(best, [](uint64_t a, uint64_t b) { return max(a, b); }, lanes);
    const int winner = ~static_cast<unsigned>(last);
    if (turn == 0) top = logit(winner);
    winners_sum += expf(logit(winner) - top);
    if (own_row < rows && turn % lanes == lane) indices[row * k + turn] = winner;
  }

  // Phase 2: the whole row's sum. A NaN there reaches the weights, renormalized or not.
  float sum = 0;
  for (int expert = lane; expert < experts; expert += lanes) sum += expf(logit(expert) - top);
  sum = sum_across_lanes(sum, lanes);
  const float divisor = renormalize && !isnan(sum) ? winners_sum : sum;

  // Phase 3: each lane weighs the winners that it wrote.
  if (own_row >= rows) return;
  for (int turn = lane; turn < k; turn += lanes)
    out[row * k + turn] = expf(logit(indices[row * k + turn]) - top) / divisor;
}
