// The gradient of embedding_bag's table. Two kernels work out each entry's share of its bag's
// gradient, and common/scatter_add.cuh adds those shares into rows.
// Accumulator: f32, rounded once.
#include "common/bags.cuh"
#include "common/scatter_add.cuh"

// Phase 1: each entry's bag, and for a mean each bag's size, which starts zeroed.
// Threads: one for each entry.
template <class Index>
__global__ void assign_bags(int* bag_of, int* bag_sizes, Bags<Index> bags, Mode mode) {
  const int64_t entry = thread_in_grid();
  if (entry >= bags.entries) return;
  const int bag = bags.is_padding(entry) ? -1 : bags.bag_of(entry);
  bag_of[entry] = bag;
  if (mode == Mode::mean && bag >= 0) atomicAdd(&bag_sizes[bag], 1);
}

// Phase 2, for max: the entry that gave each output. The first one wins a tie.
// Threads: one for each `Width` columns of each bag.
template <class T, class Index, int Width>
__global__ void find_winners(int* __restrict__ winners, const T* __restrict__ weight, int64_t dim,
                             Bags<Index> bags) {
  const auto [bag, col] = cell_number(thread_in_grid(), dim, Width);
  if (bag >= bags.count) return;
  Pack<int, Width> winner;
  for (int& entry : winner) entry = -1;
  Floats<Width> best = {};
#pragma unroll 2
  for (int entry = bags.begin(bag), end = bags.end(bag); entry < end; ++entry) {
    const Floats<Width> values = load_floats<Width>(weight + bags.indices[entry] * dim + col);
    for (int i = 0; i < Width; ++i) {
      if (!bags.is_padding(entry) && (winner[i] < 0 || values[i] > best[i])) {
        winner[i] = entry;
        best[i] = values[i];
      }
    }
  }
  store(winners + bag * dim + col, winner);
}

// Phase 3.
template <class T>
struct Terms {
  const T* grad;
  const T* per_sample_weights;
  const int* bag_of;  // -1 for padding.
  const int* bag_sizes;
  const int* winners;
  int64_t dim;
  Mode mode;
  bool scale_grad_by_freq;

  template <int Width>
  __device__ void add(Floats<Width>& sum, int entry, int64_t col) const {
    const int bag = bag_of[entry];
    if (bag < 0) return;
    Floats<Width> term = load_floats<Width>(grad + bag * dim + col);
    float scale = 1;
    if (mode == Mode::max) {
      const Pack<int, Width> winner = load<Width>(winners + bag * dim + col);
      for (int i = 0; i < Width; ++i) term[i] = winner[i] == entry ? term[i] : 0;
    } else if (mode == Mode::mean) {
      scale = 1 / static_cast<float>(bag_sizes[bag]);
    } else if (per_sample_weights) {
      scale = static_cast<float>(per_sample_weights[entry]);
    }
    accumulate(sum, term, scale);
  }

  template <int Width>
  __device__ void finish(Floats<Width>& sum, int64_t /*row*/, int count, int64_t /*col*/) const {
    if (!scale_grad_by_freq || count < 2) return;
    for (int i = 0; i < Width; ++i) sum[i] /= static_cast<float>(count);
  }
};
