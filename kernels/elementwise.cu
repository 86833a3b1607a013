// Every op whose result at i depends only on its inputs at i. To add one, write its function here
// and name it in the manifest for its inputs.
// Threads: one for each pack of `Width` elements. Arithmetic: f32, rounded once.
#include "common/pack.cuh"
#include "common/threads.cuh"

namespace ops {

// The exponent is never positive, so bf16 keeps its far negative tail.
__device__ inline float sigmoid(float x) {
  float small = expf(-fabsf(x));
  return (x < 0 ? small : 1) / (1 + small);
}
__device__ inline float sigmoid_backward(float grad, float y) { return grad * (1 - y) * y; }

__device__ inline bool eq(float x, float y) { return x == y; }
__device__ inline bool ne(float x, float y) { return x != y; }
__device__ inline bool lt(float x, float y) { return x < y; }
__device__ inline bool le(float x, float y) { return x <= y; }
__device__ inline bool gt(float x, float y) { return x > y; }
__device__ inline bool ge(float x, float y) { return x >= y; }

}  // namespace ops

template <auto Function, int Width, class Out, class... Operands>
__device__ void store_results(Out* out, const Operands&... operands) {
  Pack<Out, Width> results;
  for (int i = 0; i < Width; ++i) results[i] = static_cast<Out>(Function(operands[i]...));
  store(out, results);
}

template <auto Function, int Width, class Out, class... In>
__global__ void elementwise(Out* __restrict__ out, int64_t n, const In* __restrict__... in) {
  int64_t i = thread_in_grid() * Width;
  if (i + Width <= n) {
    store_results<Function, Width>(out + i, load_floats<Width>(in + i)...);
  } else if (Width > 1) {
    // The ragged end, an element at a time.
#pragma unroll 1
    for (; i < n; ++i) store_results<Function, 1>(out + i, load_floats<1>(in + i)...);
  }
}
