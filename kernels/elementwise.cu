// Every op whose result at i depends only on its inputs at i. To add one, write its function here
// and name it in the manifest for its inputs.
// Threads: one for each 16 bytes of an input. Arithmetic: f32, rounded once.
#include "common/elements.cuh"

namespace ops {

__device__ inline float exp(float x) { return expf(x); }
__device__ inline float log(float x) { return logf(x); }
__device__ inline float tanh(float x) { return tanhf(x); }
__device__ inline float erf(float x) { return erff(x); }
__device__ inline float sqrt(float x) { return sqrtf(x); }
__device__ inline float rsqrt(float x) { return rsqrtf(x); }

// The exponent is never positive, so bf16 keeps its far negative tail. The divisor is between 1
// and 2, where the fast divide is safe.
__device__ inline float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  return __fdividef(x < 0 ? small : 1, 1 + small);
}
__device__ inline float silu(float x) { return x * sigmoid(x); }
__device__ inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

__device__ inline float gelu(float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel. The factor is 2 sqrt(2 / pi).
__device__ inline float gelu_by_tanh(float x) {
  return x * sigmoid(1.59576912F * x * fmaf(0.044715F * x, x, 1));
}

__device__ inline float add(float x, float y) { return x + y; }
__device__ inline float mul(float x, float y) { return x * y; }
__device__ inline float div(float x, float y) { return x / y; }
__device__ inline float swiglu(float x, float y) { return silu(x) * y; }
__device__ inline float sigmoid_backward(float grad, float y) { return grad * (1 - y) * y; }

__device__ inline bool eq(float x, float y) { return x == y; }
__device__ inline bool ne(float x, float y) { return x != y; }
__device__ inline bool lt(float x, float y) { return x < y; }
__device__ inline bool le(float x, float y) { return x <= y; }
__device__ inline bool gt(float x, float y) { return x > y; }
__device__ inline bool ge(float x, float y) { return x >= y; }

}  // namespace ops

template <int Width, class Function, class Out, class... Operands>
__device__ void store_results(Function function, Out* out, const Operands&... operands) {
  Pack<decltype(function(operands[0]...)), Width> results;
#pragma unroll
  for (int i = 0; i < Width; ++i) results[i] = function(operands[i]...);
  store(out, convert<Out>(results));
}

// out[i] = function(in[i]...)
template <int Width, class Function, class Out, class... In>
__device__ void apply(Function function, Out* out, int64_t n, const In*... in) {
  const auto visit = [=](int64_t i, auto width) {
    store_results<width.value>(function, out + i, load_floats<width.value>(in + i)...);
  };
  for_each_pack<Width>(n, visit, out, in...);
}

template <auto Function, class T>
__global__ void unary(T* __restrict__ out, const T* __restrict__ x, int64_t n) {
  apply<full_width<T>>([](float a) { return Function(a); }, out, n, x);
}

template <auto Function, class Out, class T>
__global__ void binary(Out* __restrict__ out, const T* __restrict__ x, const T* __restrict__ y,
                       int64_t n) {
  apply<full_width<T>>([](float a, float b) { return Function(a, b); }, out, n, x, y);
}

template <class T>
__global__ void axpy(T* __restrict__ out, const T* __restrict__ x, const T* __restrict__ y,
                     int64_t n, float alpha) {
  apply<full_width<T>>([=](float a, float b) { return fmaf(alpha, a, b); }, out, n, x, y);
}
