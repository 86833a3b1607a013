// Planted fault: sigmoid drops the low bits of its f32 result, and so rounds toward zero.
// Threads: one for each element.
#include "../common/pack.cuh"
#include "../common/threads.cuh"

// The fault: these should end in _rn.
__device__ inline void store_narrowed(__half* to, float x) { *to = __float2half_rz(x); }
__device__ inline void store_narrowed(__nv_bfloat16* to, float x) { *to = __float2bfloat16_rz(x); }

template <class T>
__global__ void sigmoid(T* out, const T* x, int64_t n) {
  const int64_t i = thread_in_grid();
  if (i < n) store_narrowed(out + i, 1 / (1 + expf(-static_cast<float>(x[i]))));
}
