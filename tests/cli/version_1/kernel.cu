// Softmax with one thread a row, and a fault for the stored report to show: the sum is kept in T.
#include <cuda_fp16.h>

template <class T>
__global__ void softmax(T* out, const T* x, int cols) {
  const size_t row = size_t(blockIdx.x) * cols;
  float top = -INFINITY;
  for (int i = 0; i < cols; ++i) top = fmaxf(top, float(x[row + i]));
  T sum = 0;
  for (int i = 0; i < cols; ++i) sum += T(expf(float(x[row + i]) - top));
  for (int i = 0; i < cols; ++i) out[row + i] = T(expf(float(x[row + i]) - top) / float(sum));
}
