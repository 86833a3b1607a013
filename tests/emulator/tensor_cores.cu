// Block i computes D = A B + C for the i-th of A[m][k], B[n][k], C[m][n] and D[m][n].
// Register and shared-memory layouts are written out from the PTX ISA's formulas.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <cstdint>
#include <type_traits>

namespace wmma = nvcuda::wmma;
using f16 = __half;
using bf16 = __nv_bfloat16;
using tf32 = float;
using f32 = float;
using f64 = double;
using e4m3 = unsigned char;
using e5m2 = unsigned char;
using s8 = signed char;
using u8 = unsigned char;
using s32 = int;

#define KERNEL(family, M, N, K, A, B, D, ...)                             \
  extern "C" __global__ void family##_m##M##n##N##k##K##_##A##_##B##_##D( \
      const A* a, const B* b, const D* c, D* d, int mode) {               \
    a += blockIdx.x * M * K, b += blockIdx.x * N * K;                     \
    c += blockIdx.x * M * N, d += blockIdx.x * M * N;                     \
    __VA_ARGS__;                                                          \
  }

template <class T>
using Word = std::conditional_t<sizeof(T) == 8, double, uint32_t>;

// A thread's registers for `m` rows of A and C, and for 8 columns of B.
template <int m, int n, int k, class In, class Out>
struct Registers {
  static constexpr int per_word = sizeof(Word<In>) / sizeof(In);
  static constexpr int outputs = m * n / 32;
  int group = threadIdx.x % 32 / 4;
  int thread = threadIdx.x % 4;
  Word<In> a[8] = {};
  Word<In> b[4] = {};
  Word<Out> d[16] = {};

  __device__ int place(int i) {
    return (group + i / 2 % 2 * 8) * n + i / 4 * 8 + 2 * thread + i % 2;
  }
  __device__ void load(const void* from_a, const void* from_b, const Out* c) {
    constexpr int words = k / per_word;
    for (int i = 0; i < m * words / 32; ++i)
      a[i] = static_cast<const Word<In>*>(from_a)[(group + i % 2 * 8) * words + i / 2 * 4 + thread];
    for (int i = 0; i < words / 4; ++i)
      b[i] = static_cast<const Word<In>*>(from_b)[group * words + i * 4 + thread];
    for (int i = 0; i < outputs; ++i) reinterpret_cast<Out*>(d)[i] = c[place(i)];
  }
  __device__ void store(Out* to) {
    for (int i = 0; i < outputs; ++i) to[place(i)] = reinterpret_cast<Out*>(d)[i];
  }
};

#define D2 "{%0, %1}"
#define D4 "{%0, %1, %2, %3}"
#define AB1 "{%4}, {%12}"
#define AB2 "{%4, %5}, {%12}"
#define AB4 "{%4, %5, %6, %7}, {%12, %13}"
#define AB8 "{%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}"
#define FOUR(as, x) as((x)[0]), as((x)[1]), as((x)[2]), as((x)[3])
#define MMA_AS(as, m, k, A, B, D, results, factors)                                           \
  KERNEL(mma, m, 8, k, A, B, D, Registers<m, 8, k, A, D> r; r.load(a, b, c);                  \
         asm("mma.sync.aligned.m" #m "n8k" #k ".row.col." #D "." #A "." #B "." #D " " results \
             ", " factors ", " results ";" : FOUR("+" as, r.d) : FOUR(as, r.a),               \
             FOUR(as, r.a + 4), FOUR(as, r.b));                                               \
         r.store(d))
#define MMA(...) MMA_AS("r", __VA_ARGS__)

// Mode 0 works in global memory. Mode 1 has the other layouts, in padded shared memory, and
// reaches A through a generic address.
template <int m, int n, int k, class Type, class In, class Out>
__device__ void through_wmma(const In* a, const In* b, const Out* c, Out* d, int mode) {
  wmma::fragment<wmma::accumulator, m, n, k, Out> sums;
  if (mode == 0) {
    wmma::fragment<wmma::matrix_a, m, n, k, Type, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, m, n, k, Type, wmma::col_major> right;
    wmma::load_matrix_sync(left, a, k);
    wmma::load_matrix_sync(right, b, k);
    wmma::load_matrix_sync(sums, c, n, wmma::mem_row_major);
    wmma::mma_sync(sums, left, right, sums);
    wmma::store_matrix_sync(d, sums, n, wmma::mem_row_major);
    return;
  }
  constexpr int stride = 48;
  __shared__ __align__(32) In shared_a[k * stride], shared_b[k * stride];
  __shared__ __align__(32) Out shared_c[n * stride];
  for (int i = threadIdx.x; i < m * k; i += 32) shared_a[i % k * stride + i / k] = a[i];
  for (int i = threadIdx.x; i < n * k; i += 32) shared_b[i % k * stride + i / k] = b[i];
  for (int i = threadIdx.x; i < m * n; i += 32) shared_c[i % n * stride + i / n] = c[i];
  __syncwarp();
  wmma::fragment<wmma::matrix_a, m, n, k, Type, wmma::col_major> left;
  wmma::fragment<wmma::matrix_b, m, n, k, Type, wmma::row_major> right;
  wmma::load_matrix_sync(left, mode == 1 ? shared_a : a, stride);
  wmma::load_matrix_sync(right, shared_b, stride);
  wmma::load_matrix_sync(sums, shared_c, stride, wmma::mem_col_major);
  wmma::mma_sync(sums, left, right, sums);
  wmma::store_matrix_sync(shared_c, sums, stride, wmma::mem_col_major);
  __syncwarp();
  for (int i = threadIdx.x; i < m * n; i += 32) d[i] = shared_c[i % n * stride + i / n];
}

#define WMMA_AS(Type, m, n, k, A, D) \
  KERNEL(wmma, m, n, k, A, A, D, through_wmma<m, n, k, Type>(a, b, c, d, mode))
#define WMMA(A, D) \
  WMMA_AS(A, 16, 16, 16, A, D) WMMA_AS(A, 32, 8, 16, A, D) WMMA_AS(A, 8, 32, 16, A, D)

// Writes `rows` x 32 bytes in a canonical layout, and returns its descriptor. Swizzles 1 to 3 are
// 128, 64 and 32 bytes wide.
template <class In>
__device__ uint64_t lay_out(const In* from, int rows, char* to, int swizzle, bool transposed) {
  constexpr int k = 32 / sizeof(In);
  constexpr int t = 16 / sizeof(In);
  const int chunks = swizzle == 0 ? 1 : 16 >> swizzle;
  const int stride = 1024;
  const int leading = swizzle == 0 ? 256 : 2048;
  for (int i = threadIdx.x; i < rows * k; i += 128) {
    const int row = i / k;
    const int column = i % k;
    int at;
    if (!transposed) {
      at = row % 8 * chunks * 16 + row / 8 * stride + column % t * sizeof(In) +
           column / t * (swizzle == 0 ? leading : 16);
    } else {
      at = row % (t * chunks) * sizeof(In) + column % 8 * chunks * 16 +
           row / (t * chunks) * (swizzle == 0 ? stride : leading) +
           column / 8 * (swizzle == 0 ? leading : stride);
    }
    *reinterpret_cast<In*>(to + (at ^ (at >> 7 & chunks - 1) << 4)) = from[i];
  }
  return __cvta_generic_to_shared(to) >> 4 | uint64_t(leading >> 4) << 16 |
         uint64_t(stride >> 4) << 32 | uint64_t(swizzle) << 62;
}

#define D8 "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define D16 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}"
#define ISSUE(k, A, B, D, operands)                                                              \
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n32k" #k "." #D "." #A \
               "." #B " " operands                                                               \
               "; wgmma.commit_group.sync.aligned;"                                              \
               "wgmma.wait_group.sync.aligned 0;"                                                \
               : FOUR("+r", r.d), FOUR("+r", r.d + 4), FOUR("+r", r.d + 8), FOUR("+r", r.d + 12) \
               : FOUR("r", r.a), "l"(left), "l"(right)                                           \
               : "memory")

// The mode's low two bits are the swizzle. Above them: 0 is plain, 1 has A in registers, and 2 has
// both factors transposed if their type allows it, and negated.
#define WGMMA(k, A, B, D, results, plain, in_registers, flipped)                                 \
  KERNEL(wgmma, 64, 32, k, A, B, D, __shared__ __align__(1024) char shared[2][8192];             \
         const bool transposed = mode / 4 == 2 && sizeof(A) == 2;                                \
         const uint64_t left = lay_out(a, 64, shared[0], mode % 4, transposed);                  \
         const uint64_t right = lay_out(b, 32, shared[1], mode % 4, transposed);                 \
         asm volatile("fence.proxy.async.shared::cta;" :: : "memory"); __syncthreads();          \
         const int row = threadIdx.x / 32 * 16; Registers<16, 32, k, A, D> r;                    \
         r.load(a + row * k, b, c + row * 32);                                                   \
         if (mode / 4 == 0) ISSUE(k, A, B, D, results ", %20, %21, 1" plain); if (mode / 4 == 1) \
             ISSUE(k, A, B, D, results ", {%16, %17, %18, %19}, %21, 1" in_registers);           \
         if (mode / 4 == 2) ISSUE(k, A, B, D, results ", %20, %21, 1" flipped);                  \
         r.store(d + row * 32))
#define WGMMA_16_BITS(A, D, results) \
  WGMMA(16, A, A, D, results, ", 1, 1, 0, 0", ", -1, -1, 0", ", -1, 1, 1, 1")
#define WGMMA_OTHER(...) WGMMA(__VA_ARGS__, ", 1, 1", ", -1, -1", ", 1, -1")

#if __CUDA_ARCH__ == 800
MMA(16, 8, f16, f16, f16, D2, AB2)
MMA(16, 8, f16, f16, f32, D4, AB2)
MMA(16, 16, f16, f16, f16, D2, AB4)
MMA(16, 16, f16, f16, f32, D4, AB4)
MMA(16, 8, bf16, bf16, f32, D4, AB2)
MMA(16, 16, bf16, bf16, f32, D4, AB4)
MMA(16, 4, tf32, tf32, f32, D4, AB2)
MMA(16, 8, tf32, tf32, f32, D4, AB4)
MMA(8, 16, s8, s8, s32, D2, AB1)
MMA(16, 16, u8, s8, s32, D4, AB2)
MMA(16, 32, s8, u8, s32, D4, AB4)
MMA_AS("d", 8, 4, f64, f64, f64, D2, AB1)
WMMA(f16, f16)
WMMA(f16, f32)
WMMA(bf16, f32)
WMMA(s8, s32)
WMMA_AS(wmma::precision::tf32, 16, 16, 8, tf32, f32)
WMMA_AS(f64, 8, 8, 4, f64, f64)
#elif __CUDA_ARCH__ == 890
MMA(16, 32, e4m3, e4m3, f16, D2, AB4)
MMA(16, 32, e4m3, e4m3, f32, D4, AB4)
MMA(16, 32, e5m2, e5m2, f16, D2, AB4)
MMA(16, 32, e5m2, e5m2, f32, D4, AB4)
MMA(16, 32, e5m2, e4m3, f32, D4, AB4)
MMA(16, 16, e4m3, e5m2, f32, D4, AB2)
#else
MMA_AS("d", 16, 4, f64, f64, f64, D4, AB2)
MMA_AS("d", 16, 8, f64, f64, f64, D4, AB4)
MMA_AS("d", 16, 16, f64, f64, f64, D4, AB8)
WGMMA_16_BITS(f16, f16, D8)
WGMMA_16_BITS(f16, f32, D16)
WGMMA_16_BITS(bf16, f32, D16)
WGMMA_OTHER(8, tf32, tf32, f32, D16)
WGMMA_OTHER(32, e4m3, e4m3, f32, D16)
WGMMA_OTHER(32, e5m2, e5m2, f32, D16)
WGMMA_OTHER(32, e4m3, e5m2, f16, D8)
WGMMA(32, s8, u8, s32, D16, "", "", "")
#endif
