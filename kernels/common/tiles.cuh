// Copies windows of a matrix into shared memory, asynchronously where its layout allows.
#pragma once

#include "pack.cuh"
#include "threads.cuh"

// The elements in 16 bytes, which is what cp.async copies and what ldmatrix takes as a row.
template <class T>
constexpr int chunk_length = 16 / sizeof(T);

template <class T>
struct Matrix {
  const T* data;
  int64_t rows;
  int64_t cols;
  int64_t row_step;
  int64_t col_step;

  __device__ const T* at(int64_t row, int64_t col) const {
    return data + row * row_step + col * col_step;
  }
  __device__ Matrix transposed() const { return {data, cols, rows, col_step, row_step}; }

  // Whether every row is made of whole, aligned chunks.
  __device__ bool has_chunks() const {
    return col_step == 1 && (cols | row_step) % chunk_length<T> == 0 &&
           reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }
};

// The matrix at `index` in a contiguous batch.
template <class T>
__device__ Matrix<T> row_major(const T* batch, int64_t index, int64_t rows, int64_t cols) {
  return {batch + index * rows * cols, rows, cols, cols, 1};
}

// A chunk of padding puts the same column of eight rows in different banks.
template <class T, int Rows, int Cols>
struct alignas(16) Tile {
  T rows[Rows][Cols + chunk_length<T>];

  __device__ T* at(int row, int col) { return &rows[row][col]; }
  __device__ const T* at(int row, int col) const { return &rows[row][col]; }
};

template <class Layout>
__device__ Layout& dynamic_shared() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return *reinterpret_cast<Layout*>(dynamic_shared_memory);
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Writes zeros, and reads nothing, unless `is_inside`.
__device__ inline void copy_chunk_async(void* to, const void* from, bool is_inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(is_inside ? 16 : 0)
               : "memory");
}

// Closes this thread's current group of copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until all but the block's `Pending` newest groups have landed.
template <int Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

// A block of `Threads` starts to fill the tile from (top, left), with zeros past the matrix's
// edges.
template <int Threads, class T, int Rows, int Cols>
__device__ void copy_tile(Tile<T, Rows, Cols>& tile, const Matrix<T>& from, int64_t top,
                          int64_t left) {
  constexpr int width = chunk_length<T>;
  constexpr int across = Cols / width;
  static_assert(Threads % across == 0 && Rows * across % Threads == 0);
  const int rows = min(from.rows - top, int64_t{Rows});
  const int cols = min(from.cols - left, int64_t{Cols});

  if (from.has_chunks()) {
    const int col = threadIdx.x % across * width;
#pragma unroll 4
    for (int pass = 0; pass < Rows * across / Threads; ++pass) {
      const int row = pass * (Threads / across) + threadIdx.x / across;
      const bool is_inside = row < rows && col < cols;
      copy_chunk_async(tile.at(row, col), is_inside ? from.at(top + row, left + col) : from.data,
                       is_inside);
    }
    return;
  }

  // Ragged, misaligned or transposed: by elements, with neighbouring threads along the unit step.
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < Rows * across; i += Threads) {
    const int row = from.col_step == 1 ? i / across : i % Rows;
    const int col = (from.col_step == 1 ? i % across : i / Rows) * width;
    T* to = tile.at(row, col);
    *reinterpret_cast<uint4*>(to) = {};
    if (row >= rows) continue;
    const T* element = from.at(top + row, left + col);
#pragma unroll 1
    for (int j = 0; j < min(width, cols - col); ++j) to[j] = element[j * from.col_step];
  }
}
