// Softmax with one warp a row. It has the fault that docs/own-kernels.md finds: the sum is kept in
// T.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#ifndef SUM
#define SUM T
#endif

template <class T>
__global__ void softmax(T* out, const T* x, int cols) {
  x += size_t(blockIdx.x) * cols;
  out += size_t(blockIdx.x) * cols;

  float top = -INFINITY;
  for (int i = threadIdx.x; i < cols; i += 32) top = fmaxf(top, float(x[i]));
  for (int mask = 16; mask > 0; mask /= 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, mask));

  SUM partial = 0;
  for (int i = threadIdx.x; i < cols; i += 32) partial += SUM(expf(float(x[i]) - top));
  float sum = partial;
  for (int mask = 16; mask > 0; mask /= 2) sum += __shfl_xor_sync(~0U, sum, mask);

  for (int i = threadIdx.x; i < cols; i += 32) out[i] = T(expf(float(x[i]) - top) / sum);
}

template <class T>
void run_softmax(T* out, const T* x, int rows, int cols, cudaStream_t stream) {
  softmax<<<rows, 32, 0, stream>>>(out, x, cols);
}
