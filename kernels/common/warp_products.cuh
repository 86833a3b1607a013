// Ways for a warp to add A B to 16 x 8 sums in f32, where A and B are 32 bytes deep. Each has:
//   load_a<DepthMajor>(tile, row, at), load_b<DepthMajor>(tile, col, at)
//       The operand from depth `at`. The tile's rows run along the depth, unless DepthMajor.
//   add_product(sums, a, b)
//   a_from_sums(sums)   Earlier sums as the next A, where attention needs it.
#pragma once

#include <cuda_fp8.h>

#include <type_traits>

#include "tiles.cuh"

// As in mma.sync, a lane holds two neighbouring columns of two rows, and four lanes share those
// rows.
using Sums = Floats<4>;
constexpr int sum_rows = 16;
constexpr int sum_cols = 8;

__device__ inline int row_of_sum(int i) { return lane_in_warp() / 4 + i / 2 * 8; }
__device__ inline int col_of_sum(int i) { return lane_in_warp() % 4 * 2 + i % 2; }

template <int Count>
using Registers = Pack<unsigned, Count>;

// Lanes 8i to 8i + 7 name the rows of matrix i, of 8 x 16 bytes.
template <int Count, bool Transposed>
__device__ Registers<Count> load_matrices(const void* row) {
  Registers<Count> r;
  const unsigned from = shared_address(row);
  // clang-format off
  if constexpr (Count == 4 && Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");
  } else if constexpr (Count == 4) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(from) : "memory");
  } else if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1]) : "r"(from) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(r[0]), "=r"(r[1]) : "r"(from) : "memory");
  }
  // clang-format on
  return r;
}

// One mma.sync. Counted in bytes, its operands are laid out alike for every type; float means tf32.
template <class T>
struct TensorCore {
  using Element = T;
  using A = Registers<4>;
  using B = Registers<2>;
  static constexpr int depth = 2 * chunk_length<T>;

  template <bool DepthMajor, class Tile>
  __device__ static A load_a(const Tile& tile, int row, int at) {
    static_assert(!DepthMajor || sizeof(T) == 2, "ldmatrix transposes only 16-bit elements");
    const int lane = lane_in_warp();
    return prepared(load_matrices<4, DepthMajor>(
        DepthMajor ? tile.at(at + lane / 16 * 8 + lane % 8, row + lane / 8 % 2 * 8)
                   : tile.at(row + lane % 16, at + lane / 16 * chunk_length<T>)));
  }

  template <bool DepthMajor, class Tile>
  __device__ static B load_b(const Tile& tile, int col, int at) {
    static_assert(!DepthMajor || sizeof(T) == 2, "ldmatrix transposes only 16-bit elements");
    const int lane = lane_in_warp();
    return prepared(load_matrices<2, DepthMajor>(
        DepthMajor ? tile.at(at + lane % 16, col)
                   : tile.at(col + lane % 8, at + lane / 8 % 2 * chunk_length<T>)));
  }

  __device__ static void add_product(Sums& sums, const A& a, const B& b) {
    // clang-format off
#define MMA(shape, type)                                                              \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "      \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"    \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    // clang-format on
    if constexpr (std::is_same_v<T, float>) MMA("m16n8k8", "tf32");
    if constexpr (std::is_same_v<T, __half>) MMA("m16n8k16", "f16");
    if constexpr (std::is_same_v<T, __nv_bfloat16>) MMA("m16n8k16", "bf16");
    if constexpr (std::is_same_v<T, __nv_fp8_e4m3>) MMA("m16n8k32", "e4m3");
    if constexpr (std::is_same_v<T, __nv_fp8_e5m2>) MMA("m16n8k32", "e5m2");
#undef MMA
  }

  // Two neighbouring Sums already lie in the lanes where a 16-bit A wants them.
  __device__ static A a_from_sums(const Sums* sums) {
    static_assert(sizeof(T) == 2);
    A a;
    for (int i = 0; i < 4; ++i) {
      const auto pair = convert<T>(Floats<2>{sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]});
      memcpy(&a[i], &pair, sizeof pair);
    }
    return a;
  }

 private:
  // Left to itself, the tensor core would truncate f32 to tf32.
  template <int Count>
  __device__ static Registers<Count> prepared(Registers<Count> r) {
    if constexpr (std::is_same_v<T, float>) {
      for (int i = 0; i < Count; ++i)
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[i]) : "f"(__uint_as_float(r[i])));
    }
    return r;
  }
};

// fp8 on the f16 tensor cores. Ada's fp8 mma keeps only 13 fraction bits even within one
// instruction, so promoting its partial sums would not give f32's accuracy.
template <class T>
struct WidenedFp8 : TensorCore<T> {
  __device__ static void add_product(Sums& sums, const Registers<4>& a, const Registers<2>& b) {
    // This reorders the depth, but in the same way for A and B.
    for (int i = 0; i < 2; ++i) {
      const unsigned upper = a[2 * i];
      const unsigned lower = a[2 * i + 1];
      TensorCore<__half>::add_product(
          sums, {widen(upper), widen(lower), widen(upper >> 16), widen(lower >> 16)},
          {widen(b[i]), widen(b[i] >> 16)});
    }
  }

 private:
  __device__ static unsigned widen(__nv_fp8x2_storage_t pair) {
    const __half2_raw wide =
        __nv_cvt_fp8x2_to_halfraw2(pair, std::is_same_v<T, __nv_fp8_e4m3> ? __NV_E4M3 : __NV_E5M2);
    return wide.x | static_cast<unsigned>(wide.y) << 16;
  }
};

// True f32, by FMA. A lane holds the whole depth of its two rows of A and its two columns of B.
struct PlainFma {
  using Element = float;
  static constexpr int depth = 8;
  using A = Pack<Floats<depth>, 2>;
  using B = A;

  template <bool DepthMajor, class Tile>
  __device__ static A load_a(const Tile& tile, int row, int at) {
    return {line<DepthMajor>(tile, row + row_of_sum(0), at),
            line<DepthMajor>(tile, row + row_of_sum(2), at)};
  }

  template <bool DepthMajor, class Tile>
  __device__ static B load_b(const Tile& tile, int col, int at) {
    return {line<DepthMajor>(tile, col + col_of_sum(0), at),
            line<DepthMajor>(tile, col + col_of_sum(1), at)};
  }

  __device__ static void add_product(Sums& sums, const A& a, const B& b) {
    for (int i = 0; i < 4; ++i) sums[i] = add_products(sums[i], a[i / 2], b[i % 2]);
  }

  __device__ static A a_from_sums(const Sums* sums) {
    A a;
    for (int i = 0; i < 2 * depth; ++i) {
      const int row = i / depth;
      const int col = i % depth;
      a[row][col] = __shfl_sync(all_lanes, sums[0][row * 2 + col % 2], col / 2, 4);
    }
    return a;
  }

 private:
  template <bool DepthMajor, class Tile>
  __device__ static Floats<depth> line(const Tile& tile, int index, int at) {
    if constexpr (DepthMajor) {
      Floats<depth> values;
      for (int i = 0; i < depth; ++i) values[i] = *tile.at(at + i, index);
      return values;
    } else {
      return load<depth>(tile.at(index, at));
    }
  }
};
