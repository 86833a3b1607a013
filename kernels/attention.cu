// Flash attention, with causal masks and grouped heads: an online softmax over tiles of keys.
// Threads: a block for each 64 queries of a head, and a warp for 16 of them. Scores stay in
// registers, where they become the left operand of the second product.
// Accumulator: f32. On tensor cores, weights are rounded to the dtype before they multiply v.
#include "common/online_softmax.cuh"
#include "common/warp_products.cuh"

template <class T>
struct Attention {
  T* out;
  float* lse;
  const T* q;
  const T* k;
  const T* v;
  int64_t heads;  // Of the whole batch.
  int64_t group;  // The heads that share one of k and v.
  int64_t q_len, kv_len;
  int dim;
  float scale;
  bool is_causal;

  __device__ int64_t keys_seen_by(int64_t query) const {
    return is_causal ? min(query + 1, kv_len) : kv_len;
  }
};

constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int block_queries = warps * sum_rows;

// attention.json works out the same size. Fewer keys for wide heads keep it within Ada's 99 KiB.
template <class T, int Dim>
struct Shared {
  static constexpr int keys = Dim * sizeof(T) <= 256 ? 64 : 16384 / (Dim * sizeof(T));

  Tile<T, block_queries, Dim> q;
  Tile<T, keys, Dim> k;
  Tile<T, keys, Dim> v;
};

// A warp's 16 queries. Each lane has a share of two of them, as in Sums. Below, `keys` counts those
// of the tile that any of the queries sees, and all work past it or past `dim` is left out.
template <class T, int Dim>
class Queries {
 public:
  using Math = std::conditional_t<std::is_same_v<T, float>, PlainFma, TensorCore<T>>;
  static constexpr int tile_keys = Shared<T, Dim>::keys;
  static constexpr int score_parts = tile_keys / sum_cols;

  __device__ void score(const Shared<T, Dim>& shared, int top, int keys, int dim) {
#pragma unroll
    for (Sums& part : scores_) part = {};
#pragma unroll 1
    for (int at = 0; at < dim; at += Math::depth) {
      const auto q = Math::template load_a<false>(shared.q, top, at);
#pragma unroll
      for (int j = 0; j < score_parts; ++j) {
        if (j * sum_cols >= keys) break;
        Math::add_product(scores_[j], q, Math::template load_b<false>(shared.k, j * sum_cols, at));
      }
    }
  }

  // Turns one row's scores into weights, and rescales its past if the maximum has risen.
  __device__ void weigh(int row, int keys_seen, float scale) {
    float largest = largest_[row];
#pragma unroll
    for (int i = 0; i < 2 * score_parts; ++i) {
      float& score = scores_[i / 2][2 * row + i % 2];
      score = i / 2 * sum_cols + col_of_sum(i) < keys_seen ? score * scale : -INFINITY;
      largest = fmaxf(largest, score);
    }
    largest = fmaxf(largest, __shfl_xor_sync(all_lanes, largest, 1));
    largest = fmaxf(largest, __shfl_xor_sync(all_lanes, largest, 2));

    const float shift = finite_shift(largest);
    const float fade = __expf(largest_[row] - shift);
    largest_[row] = largest;
    total_[row] *= fade;
#pragma unroll
    for (int i = 0; i < 2 * Dim / sum_cols; ++i) sums_[i / 2][2 * row + i % 2] *= fade;
#pragma unroll
    for (int i = 0; i < 2 * score_parts; ++i) {
      float& score = scores_[i / 2][2 * row + i % 2];
      score = __expf(score - shift);
      total_[row] += score;
    }
  }

  __device__ void add_values(const Shared<T, Dim>& shared, int keys, int dim) {
#pragma unroll
    for (int at = 0; at < tile_keys; at += Math::depth) {
      if (at >= keys) break;
      const auto weights = Math::a_from_sums(&scores_[at / sum_cols]);
#pragma unroll
      for (int j = 0; j < Dim / sum_cols; ++j) {
        if (j * sum_cols >= dim) break;
        Math::add_product(sums_[j], weights,
                          Math::template load_b<true>(shared.v, j * sum_cols, at));
      }
    }
  }

  __device__ void join_totals() {
    for (float& total : total_) total = sum_across_lanes(total, 4);
  }

  __device__ float lse(int row) const { return largest_[row] + __logf(total_[row]); }

  __device__ void store(Tile<T, block_queries, Dim>& tile, int top) const {
    const float inverse[2] = {1 / total_[0], 1 / total_[1]};
#pragma unroll
    for (int i = 0; i < 2 * Dim / sum_cols; ++i) {
      const Sums& sums = sums_[i / 2];
      const int row = i % 2;
      store_rounded(tile.at(top + row_of_sum(2 * row), i / 2 * sum_cols + col_of_sum(0)),
                    Floats<2>{sums[2 * row] * inverse[row], sums[2 * row + 1] * inverse[row]});
    }
  }

 private:
  Sums scores_[score_parts];
  Sums sums_[Dim / sum_cols] = {};
  float largest_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};  // Of this lane's weights alone, until they are joined.
};

// For dim up to `Dim`, and at least one key.
template <class T, int Dim>
__global__ void __launch_bounds__(threads) flash_attention(Attention<T> p) {
  constexpr int tile_keys = Shared<T, Dim>::keys;
  Shared<T, Dim>& shared = dynamic_shared<Shared<T, Dim>>();
  const unsigned blocks_in_head = (p.q_len + block_queries - 1) / block_queries;
  const int64_t head = blockIdx.x / blocks_in_head;
  const int64_t first = int64_t{blockIdx.x % blocks_in_head} * block_queries;
  const int top = threadIdx.x / warp_size * sum_rows;
  const int rows = min(p.q_len - first, int64_t{block_queries});
  const int64_t block_keys = p.keys_seen_by(first + rows - 1);
  const Matrix<T> k = row_major(p.k, head / p.group, p.kv_len, p.dim);
  const Matrix<T> v = row_major(p.v, head / p.group, p.kv_len, p.dim);

  // Phase 1: v arrives while k is in use, and the next k while v is.
  copy_tile<threads>(shared.q, row_major(p.q, head, p.q_len, p.dim), first, 0);
  copy_tile<threads>(shared.k, k, 0, 0);
  commit_copies();
  Queries<T, Dim> queries;
#pragma unroll 1
  for (int64_t at = 0; at < block_keys; at += tile_keys) {
    const auto seen_by = [&](int row) -> int {
      return min(p.keys_seen_by(first + row) - at, int64_t{tile_keys});
    };
    const int keys = top < rows ? seen_by(top + sum_rows - 1) : 0;

    await_copies<0>();
    copy_tile<threads>(shared.v, v, at, 0);
    commit_copies();
    if (keys > 0) {
      queries.score(shared, top, keys, p.dim);
      queries.weigh(0, seen_by(top + row_of_sum(0)), p.scale);
      queries.weigh(1, seen_by(top + row_of_sum(2)), p.scale);
    }

    await_copies<0>();
    if (at + tile_keys < block_keys) copy_tile<threads>(shared.k, k, at + tile_keys, 0);
    commit_copies();
    queries.add_values(shared, keys, p.dim);
  }

  // Phase 2: the first of the four lanes that share a query writes its lse.
  queries.join_totals();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int row = top + row_of_sum(2 * i);
    if (row < rows && col_of_sum(0) == 0) p.lse[head * p.q_len + first + row] = queries.lse(i);
  }

  // Phase 3: through the warp's own rows of q's tile, so that it writes along a row.
  queries.store(shared.q, top);
  __syncwarp();
#pragma unroll 1
  for (int row = top; row < min(top + sum_rows, rows); ++row) {
    T* out = p.out + (head * p.q_len + first + row) * p.dim;
#pragma unroll 1
    for (int col = lane_in_warp(); col < p.dim; col += warp_size) out[col] = *shared.q.at(row, col);
  }
}

// For under 4 keys, where tiles would be nearly all padding. Threads: one for each output.
template <class T>
__global__ void attention_to_few_keys(Attention<T> p) {
  const auto [line, col] = cell_number(thread_in_grid(), max(p.dim, 1), 1);
  const auto [head, query] = cell_number(line, p.q_len, 1);
  if (head >= p.heads) return;
  OnlineSoftmax softmax;
  float sum = 0;
#pragma unroll 1
  for (int key = 0; key < p.keys_seen_by(query); ++key) {
    const int64_t start = (head / p.group * p.kv_len + key) * p.dim;
    float score = 0;
#pragma unroll 1
    for (int i = 0; i < p.dim; ++i) {
      score = add_products(score, load_floats<1>(p.q + line * p.dim + i),
                           load_floats<1>(p.k + start + i));
    }
    const auto [fade, weight] = softmax.add(score, p.scale);
    if (col < p.dim) sum = sum * fade + weight * static_cast<float>(p.v[start + col]);
  }
  if (col < p.dim)
    p.out[thread_in_grid()] = static_cast<T>(p.kv_len == 0 ? 0 : sum / softmax.total);
  if (col == 0) p.lse[line] = softmax.largest + __logf(softmax.total);
}
