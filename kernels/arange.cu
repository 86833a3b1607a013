// arange: out[i] = start + i * step.
// Threads: one for each element. Arithmetic: one f64 fma, since f32 cannot count past 2^24.
#include "common/pack.cuh"
#include "common/threads.cuh"

template <class T>
__global__ void arange(T* out, int64_t n, double start, double step) {
  const int64_t i = thread_in_grid();
  if (i < n) out[i] = static_cast<T>(fma(static_cast<double>(i), step, start));
}
