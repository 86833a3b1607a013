// Planted fault: dot writes its result as four bytes of f32, into an output of two.
// Threads: one block strides over the elements. Accumulator: f32.
#include "../common/pack.cuh"
#include "../common/threads.cuh"

template <class T>
__global__ void dot_to_float(void* out, const T* x, const T* y, int64_t n) {
  float sum = 0;
  for (int64_t i = threadIdx.x; i < n; i += blockDim.x) {
    sum = add_products(sum, load_floats<1>(x + i), load_floats<1>(y + i));
  }
  sum = sum_across_block(sum);
  if (threadIdx.x == 0) *static_cast<float*>(out) = sum;  // The fault: this should be a T.
}
