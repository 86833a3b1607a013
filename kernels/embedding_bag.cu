// embedding_bag, forward.
// Threads: a team of `team` neighbouring lanes owns `Width` columns of one bag, and each lane takes
// an equal run of the bag's entries. Teams fill the warps of narrow rows, and the GPU when there
// are only a few long bags.
// Accumulator: f32, rounded once.
#include "common/bags.cuh"
#include "common/pack.cuh"
#include "common/threads.cuh"

constexpr int rows_in_flight = 4;

// What one lane has gathered from its entries.
template <int Width, bool IsMax>
struct Pool {
  Floats<Width> values = {};
  int64_t rows = 0;

  // Only a larger value replaces the maximum, so the earlier entry wins a tie.
  __device__ void combine(const Floats<Width>& later, float scale = 1) {
    if constexpr (IsMax) {
      for (int i = 0; i < Width; ++i) values[i] = later[i] > values[i] ? later[i] : values[i];
    } else {
      accumulate(values, later, scale);
    }
  }

  // Starts every load before it uses the first, to hide their latency.
  template <int Rows, class T, class Index>
  __device__ void gather(const T* columns, int64_t dim, const Bags<Index>& bags,
                         const T* per_sample_weights, int64_t entry) {
    int64_t row[Rows];
    Pack<T, Width> loaded[Rows];
    Floats<Rows> scale;
    for (int r = 0; r < Rows; ++r) row[r] = bags.indices[entry + r];
    for (int r = 0; r < Rows; ++r) loaded[r] = load<Width>(columns + row[r] * dim);
    for (float& factor : scale) factor = 1;
    if (per_sample_weights) {
      for (int r = 0; r < Rows; ++r) scale[r] = static_cast<float>(per_sample_weights[entry + r]);
    }
    for (int r = 0; r < Rows; ++r) {
      if (row[r] == bags.padding_idx) continue;
      combine(convert<float>(loaded[r]), scale[r]);
      ++rows;
    }
  }

  // Leaves the team's result in its first lane.
  __device__ void merge_team(int team) {
    for (int distance = 1; distance < team; distance *= 2) {
      Floats<Width> later;
      for (int i = 0; i < Width; ++i) later[i] = __shfl_down_sync(all_lanes, values[i], distance);
      combine(later);
      rows += __shfl_down_sync(all_lanes, rows, distance);
    }
  }
};

template <class T, class Index, int Width, bool IsMax>
__global__ void embedding_bag(T* __restrict__ out, const T* __restrict__ weight, int64_t dim,
                              Bags<Index> bags, const T* __restrict__ per_sample_weights,
                              bool is_mean, int team) {
  const int team_bits = __ffs(team) - 1;
  const int member = threadIdx.x & (team - 1);
  const auto [bag, col] = cell_number(thread_in_grid() >> team_bits, dim, Width);
  const bool has_bag = bag < bags.count;
  Pool<Width, IsMax> pool;

  if (has_bag) {
    // Phase 1: find this lane's run. A maximum starts from the bag's first row.
    const int64_t first = IsMax ? bags.first_entry(bag) : bags.begin(bag);
    const int64_t last = bags.end(bag);
    if (IsMax && first < last) {
      pool.values = load_floats<Width>(weight + bags.indices[first] * dim + col);
    }
    const int64_t run = (last - first + team - 1) >> team_bits;
    int64_t entry = first + member * run;
    const int64_t end = min(entry + run, last);

    // Phase 2: pool its rows.
#pragma unroll 1
    for (; entry + rows_in_flight <= end; entry += rows_in_flight) {
      pool.template gather<rows_in_flight>(weight + col, dim, bags, per_sample_weights, entry);
    }
#pragma unroll 1
    for (; entry < end; ++entry) {
      pool.template gather<1>(weight + col, dim, bags, per_sample_weights, entry);
    }
  }

  // Phase 3: merge the runs in order. A bag with no rows stays zero.
  pool.merge_team(team);
  if (!has_bag || member != 0) return;
  if (is_mean && pool.rows > 1) {
    for (int i = 0; i < Width; ++i) pool.values[i] /= static_cast<float>(pool.rows);
  }
  store_rounded(out + bag * dim + col, pool.values);
}
