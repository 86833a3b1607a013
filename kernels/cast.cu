// cast between float types, to nearest even.
// Threads: one for each element. Arithmetic: the source is widened exactly and rounded once, so an
// f64 never passes through f32.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common/threads.cuh"

// clang-format off
template <class T> constexpr float largest = 0x1.FFFFFEp127F;
template <> constexpr float largest<__nv_bfloat16> = 0x1.FEp127F;
template <> constexpr float largest<__half> = 65504;
template <> constexpr float largest<__nv_fp8_e5m2> = 57344;
template <> constexpr float largest<__nv_fp8_e4m3> = 448;
// clang-format on

template <class T>
__device__ float widen(T x) {
  return static_cast<float>(x);
}
__device__ inline double widen(double x) { return x; }

// The fp8 constructors always saturate, so those types take the longer way.
template <class T, class Wide>
__device__ void store_rounded(T* to, Wide x) {
  *to = static_cast<T>(x);
}
template <class Wide>
__device__ void store_rounded(__nv_fp8_e4m3* to, Wide x) {
  to->__x = __nv_cvt_double_to_fp8(x, __NV_NOSAT, __NV_E4M3);
}
template <class Wide>
__device__ void store_rounded(__nv_fp8_e5m2* to, Wide x) {
  to->__x = __nv_cvt_double_to_fp8(x, __NV_NOSAT, __NV_E5M2);
}

template <class To, class From>
__global__ void cast(To* __restrict__ out, const From* __restrict__ x, int64_t n, bool saturate) {
  const int64_t i = thread_in_grid();
  if (i >= n) return;
  auto value = widen(x[i]);
  // NaN fails both comparisons, and so stays NaN.
  if (saturate && value > largest<To>) value = largest<To>;
  if (saturate && value < -largest<To>) value = -largest<To>;
  store_rounded(out + i, value);
}
