// arange and linspace.
// Threads: one for each 16 bytes. Arithmetic: one f64 fma, since f32 cannot count past 2^24,
// rounded once.
#include "common/elements.cuh"

// out[i] = value_at(i)
template <class T, class ValueAt>
__device__ void fill(T* out, int64_t n, ValueAt value_at) {
  const auto visit = [=](int64_t first, auto width) {
    Floats<width.value> values;
#pragma unroll
    for (int i = 0; i < width.value; ++i) {
      values[i] = before_rounding_to<T>(value_at(static_cast<double>(first) + i));
    }
    store_rounded(out + first, values);
  };
  for_each_pack<full_width<T>>(n, visit, out);
}

template <class T>
__global__ void arange(T* out, int64_t n, double start, double step) {
  fill(out, n, [=](double i) { return fma(i, step, start); });
}

// The second half counts back from the end, so that both ends are exact.
template <class T>
__global__ void linspace(T* out, int64_t n, double start, double end, double step) {
  const auto last = static_cast<double>(n - 1);
  fill(out, n,
       [=](double i) { return i <= last / 2 ? fma(i, step, start) : fma(i - last, step, end); });
}
