// matmul and scaled_matmul: out = (a b) * scales, batched, with either operand transposed.
// Threads: a block for each 64 x 64 outputs, and a warp for each quarter of those. Tiles that are
// 128 bytes deep arrive through three stages of cp.async.
// Accumulator: f32, rounded once.
#include "common/any_output.cuh"
#include "common/warp_products.cuh"

template <class T>
struct Product {
  const T* a;
  const T* b;
  int64_t batch, m, k, n;
  bool trans_a, trans_b;

  // Both operands as lines of length k: m of them, and n.
  __device__ Matrix<T> rows_of_a(int64_t index) const {
    return trans_a ? row_major(a, index, k, m).transposed() : row_major(a, index, m, k);
  }
  __device__ Matrix<T> cols_of_b(int64_t index) const {
    return trans_b ? row_major(b, index, n, k) : row_major(b, index, k, n).transposed();
  }
};

struct Scales {
  const float* of_a;  // Both are null for none.
  const float* of_b;
  bool is_rowwise;

  __device__ float at(int64_t row, int64_t col) const {
    return of_a == nullptr ? 1 : of_a[is_rowwise ? row : 0] * of_b[is_rowwise ? col : 0];
  }
};

constexpr int tile_size = 64;
constexpr int quarter_size = tile_size / 2;
constexpr int threads = 4 * warp_size;
constexpr int stages = 3;

template <class T>
constexpr int tile_depth = 128 / sizeof(T);

// For 16-bit types this is square, so it can as well hold a depth-major operand.
template <class T>
using OperandTile = Tile<T, tile_size, tile_depth<T>>;

template <class T>
union Shared {
  struct {
    OperandTile<T> a, b;
  } stage[stages];
  Tile<float, tile_size, tile_size> result;
};
static_assert(sizeof(Shared<float>) == 55296, "common/matmul.json asks for this much");

template <bool DepthMajor, class T>
__device__ void copy_lines(OperandTile<T>& tile, const Matrix<T>& lines, int64_t first,
                           int64_t at) {
  if constexpr (DepthMajor) {
    copy_tile<threads>(tile, lines.transposed(), at, first);
  } else {
    copy_tile<threads>(tile, lines, first, at);
  }
}

// A warp's part of the block's outputs.
template <class Math, bool DepthMajorA, bool DepthMajorB>
struct Quarter {
  using T = typename Math::Element;
  static constexpr int down = quarter_size / sum_rows;
  static constexpr int across = quarter_size / sum_cols;

  int top = threadIdx.x / warp_size / 2 * quarter_size;
  int left = threadIdx.x / warp_size % 2 * quarter_size;
  Sums sums[down][across] = {};

  // Leaves out what lies wholly past the tile's `rows`, `cols` and `depth`.
  __device__ void add_product(const OperandTile<T>& a, const OperandTile<T>& b, int rows, int cols,
                              int depth) {
    if (top >= rows || left >= cols) return;
#pragma unroll 1
    for (int at = 0; at < depth; at += Math::depth) {
      typename Math::A a_parts[down];
#pragma unroll
      for (int i = 0; i < down; ++i)
        a_parts[i] = Math::template load_a<DepthMajorA>(a, top + i * sum_rows, at);
#pragma unroll
      for (int j = 0; j < across; ++j) {
        if (left + j * sum_cols >= cols) break;
        const auto b_part = Math::template load_b<DepthMajorB>(b, left + j * sum_cols, at);
#pragma unroll
        for (int i = 0; i < down; ++i) {
          if (top + i * sum_rows < rows) Math::add_product(sums[i][j], a_parts[i], b_part);
        }
      }
    }
  }

  __device__ void store(Tile<float, tile_size, tile_size>& result) const {
#pragma unroll
    for (int part = 0; part < down * across; ++part) {
      const int i = part / across;
      const int j = part % across;
      for (int e = 0; e < 4; ++e) {
        *result.at(top + i * sum_rows + row_of_sum(e), left + j * sum_cols + col_of_sum(e)) =
            sums[i][j][e];
      }
    }
  }
};

// `Math` is one of warp_products.cuh. Any layout works with the two flags false. They keep a 16-bit
// operand that is stored depth-major on cp.async, and leave its transposition to ldmatrix.
template <class Math, bool DepthMajorA, bool DepthMajorB, class T = typename Math::Element>
__global__ void __launch_bounds__(threads)
    tiled_matmul(AnyOutput<T> out, Product<T> product, Scales scales) {
  Shared<T>& shared = dynamic_shared<Shared<T>>();
  const unsigned tiles_down = (product.m + tile_size - 1) / tile_size;
  const unsigned tiles_across = (product.n + tile_size - 1) / tile_size;
  const int64_t index = blockIdx.x / tiles_across / tiles_down;
  const int64_t top = int64_t{blockIdx.x / tiles_across % tiles_down} * tile_size;
  const int64_t left = int64_t{blockIdx.x % tiles_across} * tile_size;
  const int rows = min(product.m - top, int64_t{tile_size});
  const int cols = min(product.n - left, int64_t{tile_size});
  const Matrix<T> a = product.rows_of_a(index);
  const Matrix<T> b = product.cols_of_b(index);

  // Phase 1: copies run two tiles ahead of the products, so the first two rounds only copy.
  constexpr int lead = (stages - 1) * tile_depth<T>;
  Quarter<Math, DepthMajorA, DepthMajorB> quarter;
  int filling = 0;
#pragma unroll 1
  for (int64_t at = -lead; at < product.k; at += tile_depth<T>) {
    await_copies<stages - 2>();  // Its barrier also frees the stage that the last round read.
    if (at + lead < product.k) {
      copy_lines<DepthMajorA>(shared.stage[filling].a, a, top, at + lead);
      copy_lines<DepthMajorB>(shared.stage[filling].b, b, left, at + lead);
    }
    commit_copies();
    filling = (filling + 1) % stages;  // Now the oldest.
    if (at < 0) continue;
    quarter.add_product(shared.stage[filling].a, shared.stage[filling].b, rows, cols,
                        min(product.k - at, int64_t{tile_depth<T>}));
  }

  // Phase 2: through shared memory, so that a warp writes along a row.
  __syncthreads();
  quarter.store(shared.result);
  __syncthreads();
  const int col = threadIdx.x % tile_size;
  if (col >= cols) return;
#pragma unroll 1
  for (int row = threadIdx.x / tile_size; row < rows; row += threads / tile_size) {
    out.set((index * product.m + top + row) * product.n + left + col,
            *shared.result.at(row, col) * scales.at(top + row, left + col));
  }
}

// For k under 4, where tiles would be nearly all padding. Threads: one for each output.
template <class T>
__global__ void shallow_matmul(AnyOutput<T> out, Product<T> product, Scales scales) {
  const auto [line, col] = cell_number(thread_in_grid(), product.n, 1);
  const auto [index, row] = cell_number(line, product.m, 1);
  if (index >= product.batch) return;
  const Matrix<T> a = product.rows_of_a(index);
  const Matrix<T> b = product.cols_of_b(index);
  float sum = 0;
#pragma unroll 1
  for (int at = 0; at < product.k; ++at) {
    sum = add_products(sum, load_floats<1>(a.at(row, at)), load_floats<1>(b.at(col, at)));
  }
  out.set(thread_in_grid(), sum * scales.at(row, col));
}
