// mxfp8_matmul and nvfp4_matmul: out = a b^T, where each block of a row has a scale.
// Threads: a warp for each 32 x 32 outputs, and a thread block for 2 x 2 of those. Codes widen to
// f16 exactly, so any GPU's tensor cores give a block's dot products, which are then scaled and
// added. Accumulator: f32, rounded once.
#include "common/any_output.cuh"
#include "common/quantisation.cuh"
#include "common/warp_products.cuh"

// A format gives a lane its quarter of a block as f16, and a block's scale.
template <class Code>
struct Mxfp8 {
  static constexpr int block_bytes = 32;

  __device__ static Pack<__half, 8> quarter(const uint8_t* from) {
    return convert<__half>(convert<float>(load_anywhere<8>(reinterpret_cast<const Code*>(from))));
  }
  __device__ static float scale(uint8_t code) { return decode_e8m0(code); }
};

struct Nvfp4 {
  static constexpr int block_bytes = 8;

  // Moved into f16's fields, a code has 2^-14 of its value.
  __device__ static Pack<__half, 4> quarter(const uint8_t* from) {
    Pack<__half2, 2> pairs;
    for (int i = 0; i < 2; ++i) {
      const unsigned codes = from[i] | from[i] << 12;
      const unsigned moved = (codes & 0x80008) << 12 | (codes & 0x70007) << 9;
      pairs[i] = bit_cast<__half2>(moved) * __float2half2_rn(0x1p14F);
    }
    return bit_cast<Pack<__half, 4>>(pairs);
  }
  __device__ static float scale(uint8_t code) {
    return convert<float>(bit_cast<Pack<__nv_fp8_e4m3, 1>>(code))[0];
  }
};

struct Operand {
  const uint8_t* codes;
  const uint8_t* scales;
  int64_t rows;
  ScaleLayout layout;
};

constexpr int warp_tile = 32;
constexpr int lines_held = warp_tile / 8;

// One block of the rows that a lane holds for mma.sync: one in each 8 of the warp's. A row past the
// end repeats the last, and reaches only outputs that are not stored.
template <class Format>
struct Lines {
  static constexpr int registers = decltype(Format::quarter(nullptr))::width / 2;
  Registers<registers> values[lines_held];
  float scales[lines_held];

  __device__ Lines(const Operand& from, int64_t first, int64_t block) {
#pragma unroll
    for (int i = 0; i < lines_held; ++i) {
      const int64_t row = min(first + 8 * i + lane_in_warp() / 4, from.rows - 1);
      const uint8_t* codes = from.codes + (row * from.layout.blocks + block) * Format::block_bytes;
      values[i] = bit_cast<Registers<registers>>(
          Format::quarter(codes + lane_in_warp() % 4 * (Format::block_bytes / 4)));
      scales[i] = Format::scale(from.scales[from.layout.at(row, block)]);
    }
  }
};

// `alpha` may be null.
template <class Format>
__global__ void __launch_bounds__(4 * warp_size)
    block_matmul(AnyOutput<float> out, Operand a, Operand b, const float* alpha) {
  const auto [down, across] = cell_number(blockIdx.x, (b.rows + 63) / 64, 1);
  const int64_t top = (2 * down + threadIdx.x / warp_size / 2) * warp_tile;
  const int64_t left = (2 * across + threadIdx.x / warp_size % 2) * warp_tile;
  if (top >= a.rows || left >= b.rows) return;

  // Phase 1: a block at a time. Its elements are reordered, but in the same way for a and b.
  Sums sums[lines_held / 2][lines_held] = {};
#pragma unroll 1
  for (int64_t block = 0; block < a.layout.blocks; ++block) {
    const Lines<Format> of_a(a, top, block);
    const Lines<Format> of_b(b, left, block);
#pragma unroll
    for (int j = 0; j < lines_held; ++j) {
      if (left + j * sum_cols >= b.rows) break;
      const float col_scales[] = {__shfl_sync(all_lanes, of_b.scales[j], 4 * col_of_sum(0)),
                                  __shfl_sync(all_lanes, of_b.scales[j], 4 * col_of_sum(1))};
#pragma unroll
      for (int i = 0; i < lines_held / 2; ++i) {
        if (top + i * sum_rows >= a.rows) break;
        const auto& upper = of_a.values[2 * i];
        const auto& lower = of_a.values[2 * i + 1];
        Sums dots = {};
#pragma unroll
        for (int r = 0; r < upper.width; r += 2) {
          TensorCore<__half>::add_product(dots, {upper[r], lower[r], upper[r + 1], lower[r + 1]},
                                          {of_b.values[j][r], of_b.values[j][r + 1]});
        }
        for (int e = 0; e < 4; ++e)
          sums[i][j][e] += dots[e] * (of_a.scales[2 * i + e / 2] * col_scales[e % 2]);
      }
    }
  }

  // Phase 2: store.
  const float factor = alpha ? *alpha : 1;
#pragma unroll
  for (int part = 0; part < lines_held / 2 * lines_held; ++part) {
    const int i = part / lines_held;
    const int j = part % lines_held;
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const int64_t row = top + i * sum_rows + row_of_sum(e);
      const int64_t col = left + j * sum_cols + col_of_sum(e);
      if (row < a.rows && col < b.rows) out.set(row * b.rows + col, sums[i][j][e] * factor);
    }
  }
}
