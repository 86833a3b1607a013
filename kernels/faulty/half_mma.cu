// Planted fault: matmul uses the form of mma.sync that accumulates in f16.
// Threads: a warp for each 16 x 8 outputs, which reads its operands straight from global memory.
#include "../common/pack.cuh"
#include "../common/threads.cuh"

// Two neighbours in a row, with zeros past the matrix's edges.
__device__ unsigned pair_at(const __half* matrix, int64_t rows, int64_t k, int64_t row,
                            int64_t at) {
  const auto bits = [&](int64_t col) -> unsigned {
    return row < rows && col < k ? __half_as_ushort(matrix[row * k + col]) : 0;
  };
  return bits(at) | bits(at + 1) << 16;
}

// out = a b^T
__global__ void half_mma(__half* out, const __half* a, const __half* b, int64_t m, int64_t k,
                         int64_t n) {
  const auto [tile_row, left] = cell_number(blockIdx.x, (n + 7) / 8 * 8, 8);
  const int line = lane_in_warp() / 4;
  const int pair = lane_in_warp() % 4 * 2;
  const int64_t row = tile_row * 16 + line;
  unsigned sums[2] = {};  // The fault: these should be four floats.
  for (int64_t at = 0; at < k; at += 8) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(pair_at(a, m, k, row, at + pair)), "r"(pair_at(a, m, k, row + 8, at + pair)),
          "r"(pair_at(b, n, k, left + line, at + pair)));
  }
  for (int i = 0; i < 4; ++i) {
    const Cell cell = {row + i / 2 * 8, left + pair + i % 2};
    if (cell.row < m && cell.col < n)
      out[cell.row * n + cell.col] = __ushort_as_half(sums[i / 2] >> i % 2 * 16);
  }
}
