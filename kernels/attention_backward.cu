// Attention's gradients, from the forward pass's output and lse. The weights are computed again.
// Threads: a block owns 64 rows of a head, and a warp 16 of them. One launch's rows are queries,
// which meet all keys. The other's are keys, which meet all queries of their group of heads. So no
// two blocks add to one gradient.
// Accumulator: f32. On tensor cores, weights and the scores' gradients are rounded to the dtype.
#include "common/warp_products.cuh"

template <class T>
struct AttentionBackward {
  T* grad_q;
  T* grad_k;
  T* grad_v;
  const T* grad;
  const T* q;
  const T* k;
  const T* v;
  const float* lse;
  const float* deltas;
  int64_t group;  // The heads that share one of k and v.
  int64_t q_len, kv_len;
  int dim;
  float scale;
  bool is_causal;

  __device__ bool sees(int64_t query, int64_t key) const {
    return query < q_len && key < kv_len && (!is_causal || key <= query);
  }
};

// delta = grad . output, which is the weighted mean of the weights' gradients. A warp for each row.
template <class T>
__global__ void find_deltas(float* deltas, const T* grad, const T* output, int64_t rows, int dim) {
  const int64_t row = thread_in_grid() / warp_size;
  if (row >= rows) return;
  float sum = 0;
  for (int col = lane_in_warp(); col < dim; col += warp_size) {
    sum = add_products(sum, load_floats<1>(grad + row * dim + col),
                       load_floats<1>(output + row * dim + col));
  }
  sum = sum_across_lanes(sum);
  if (lane_in_warp() == 0) deltas[row] = sum;
}

constexpr int warps = 4;
constexpr int threads = warps * warp_size;
constexpr int own_rows = warps * sum_rows;
constexpr int step_rows = 2 * sum_cols;  // Of the other side, that a warp meets at once.

// Rows of q and grad, or of k and v.
template <class T, int Rows, int Dim>
struct Side {
  Tile<T, Rows, Dim> scoring;    // A query's times a key's is their score.
  Tile<T, Rows, Dim> weighting;  // And here the gradient of their weight.

  __device__ void copy(const AttentionBackward<T>& p, bool is_keys, int64_t head, int64_t first) {
    const int64_t rows = is_keys ? p.kv_len : p.q_len;
    copy_tile<threads>(scoring, row_major(is_keys ? p.k : p.q, head, rows, p.dim), first, 0);
    copy_tile<threads>(weighting, row_major(is_keys ? p.v : p.grad, head, rows, p.dim), first, 0);
    commit_copies();
    await_copies<0>();
  }
};

// attention_backward.json works out the same size, which is within Ada's 99 KiB.
template <class T, int Dim>
struct Shared {
  static constexpr int other_rows = 8192 / (Dim * sizeof(T));

  Side<T, own_rows, Dim> own;
  Side<T, other_rows, Dim> other;
};

template <class T>
using MathFor = std::conditional_t<std::is_same_v<T, float>, PlainFma, TensorCore<T>>;

// The dot products of a warp's rows with one step's rows of the other side.
template <class T, class Own, class Other>
__device__ Pack<Sums, 2> dot_rows(const Own& own, int top, const Other& other, int at, int dim) {
  using Math = MathFor<T>;
  Pack<Sums, 2> sums = {};
#pragma unroll 1
  for (int col = 0; col < dim; col += Math::depth) {
    const auto a = Math::template load_a<false>(own, top, col);
    for (int j = 0; j < 2; ++j) {
      Math::add_product(sums[j], a, Math::template load_b<false>(other, at + j * sum_cols, col));
    }
  }
  return sums;
}

// The gradient of a warp's 16 rows.
template <class T, int Dim>
struct Gradient {
  Sums parts[Dim / sum_cols] = {};

  // Adds one step's rows of the other side, times `factors`.
  template <class Other>
  __device__ void add(const Pack<Sums, 2>& factors, const Other& other, int at, int dim) {
    using Math = MathFor<T>;
#pragma unroll
    for (int i = 0; i < step_rows; i += Math::depth) {
      const auto a = Math::a_from_sums(&factors[i / sum_cols]);
#pragma unroll
      for (int j = 0; j < Dim / sum_cols; ++j) {
        if (j * sum_cols >= dim) break;
        Math::add_product(parts[j], a, Math::template load_b<true>(other, j * sum_cols, at + i));
      }
    }
  }

  __device__ void store(T* to, int64_t rows, int dim, float scale) const {
#pragma unroll
    for (int i = 0; i < 4 * Dim / sum_cols; ++i) {
      if (i / 4 * sum_cols >= dim) break;
      const int row = row_of_sum(i % 4);
      const int col = i / 4 * sum_cols + col_of_sum(i % 4);
      if (row < rows && col < dim)
        to[row * dim + col] = static_cast<T>(parts[i / 4][i % 4] * scale);
    }
  }
};

// For dim up to `Dim`. Writes grad_k and grad_v if `OwnsKeys`, and otherwise grad_q.
template <class T, int Dim, bool OwnsKeys>
__global__ void __launch_bounds__(threads) attention_backward(AttentionBackward<T> p) {
  constexpr int other_rows = Shared<T, Dim>::other_rows;
  auto& [own, other] = dynamic_shared<Shared<T, Dim>>();
  const int64_t own_len = OwnsKeys ? p.kv_len : p.q_len;
  const unsigned blocks_in_head = (own_len + own_rows - 1) / own_rows;
  const int64_t head = blockIdx.x / blocks_in_head;
  const int64_t first = int64_t{blockIdx.x % blocks_in_head} * own_rows;
  const int top = threadIdx.x / warp_size * sum_rows;
  // A causal mask hides earlier queries from a key, and later keys from a query.
  const int64_t begin = OwnsKeys && p.is_causal ? first : 0;
  const int64_t end = OwnsKeys ? p.q_len : p.is_causal ? min(p.kv_len, first + own_rows) : p.kv_len;

  // Phase 1: each tile of the other side adds to the gradients, a step at a time.
  own.copy(p, OwnsKeys, head, first);
  Gradient<T, Dim> of_scoring;
  Gradient<T, Dim> of_values;
#pragma unroll 1
  for (int64_t member = 0; member < (OwnsKeys ? p.group : 1); ++member) {
    const int64_t query_head = OwnsKeys ? head * p.group + member : head;
#pragma unroll 1
    for (int64_t tile = begin; tile < end; tile += other_rows) {
      other.copy(p, !OwnsKeys, OwnsKeys ? query_head : head / p.group, tile);
#pragma unroll 1
      for (int at = 0; at < other_rows && tile + at < end && first + top < own_len;
           at += step_rows) {
        auto weights = dot_rows<T>(own.scoring, top, other.scoring, at, p.dim);
        auto slopes = dot_rows<T>(own.weighting, top, other.weighting, at, p.dim);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const int64_t own_row = first + top + row_of_sum(i % 4);
          const int64_t other_row = tile + at + i / 4 * sum_cols + col_of_sum(i % 4);
          const int64_t query = OwnsKeys ? other_row : own_row;
          const bool is_seen = p.sees(query, OwnsKeys ? own_row : other_row);
          const int64_t line = query_head * p.q_len + (is_seen ? query : 0);
          float& weight = weights[i / 4][i % 4];
          float& slope = slopes[i / 4][i % 4];  // The weight's gradient, and then the score's.
          weight = is_seen ? __expf(weight * p.scale - p.lse[line]) : 0;
          slope = is_seen ? weight * (slope - p.deltas[line]) : 0;
        }
        of_scoring.add(slopes, other.scoring, at, p.dim);
        if (OwnsKeys) of_values.add(weights, other.weighting, at, p.dim);
      }
      __syncthreads();  // Before the next tile overwrites this one.
    }
  }

  // Phase 2: each lane stores its share.
  const int64_t start = (head * own_len + first + top) * p.dim;
  const int64_t rows = own_len - first - top;
  of_scoring.store((OwnsKeys ? p.grad_k : p.grad_q) + start, rows, p.dim, p.scale);
  if (OwnsKeys) of_values.store(p.grad_v + start, rows, p.dim, 1);
}
