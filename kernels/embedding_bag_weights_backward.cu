// The gradient of embedding_bag's per-sample weights: out[j] = grad[bag of j] . weight[indices[j]].
// Threads: a team of `team` neighbouring lanes owns one entry, and strides along its two rows.
// Accumulator: f32, rounded once.
#include "common/bags.cuh"
#include "common/pack.cuh"
#include "common/threads.cuh"

template <class T, class Index, int Width>
__global__ void embedding_bag_weights_backward(T* __restrict__ out, const T* __restrict__ grad,
                                               const T* __restrict__ weight, int64_t dim,
                                               Bags<Index> bags, int team) {
  const int64_t entry = thread_in_grid() >> (__ffs(team) - 1);
  const int member = threadIdx.x & (team - 1);
  const bool has_entry = entry < bags.entries;

  // Phase 1: each lane sums its share of the products. Padding has no gradient.
  float sum = 0;
  if (has_entry && bags.count > 0 && !bags.is_padding(entry)) {
    const T* grad_row = grad + bags.bag_of(entry) * dim;
    const T* weight_row = weight + bags.indices[entry] * dim;
#pragma unroll 1
    for (int64_t col = member * Width; col < dim; col += team * Width) {
      sum = add_products(sum, load_floats<Width>(grad_row + col),
                         load_floats<Width>(weight_row + col));
    }
  }

  // Phase 2: the team adds its shares.
  sum = sum_across_lanes(sum, team);
  if (has_entry && member == 0) out[entry] = static_cast<T>(sum);
}
