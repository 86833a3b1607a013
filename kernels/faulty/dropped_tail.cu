// Planted fault: dot reads whole packs of eight elements, and forgets those left over.
// Threads: one block strides over the packs. Accumulator: f32.
#include "../common/pack.cuh"
#include "../common/threads.cuh"

template <class T, class Out>
__global__ void dot_of_packs(Out* out, const T* x, const T* y, int64_t n) {
  float sum = 0;
  for (int64_t i = threadIdx.x * 8; i + 8 <= n; i += blockDim.x * 8) {
    sum = add_products(sum, load_floats<8>(x + i), load_floats<8>(y + i));
  }
  // The fault: the last n % 8 products should be added here.
  sum = sum_across_block(sum);
  if (threadIdx.x == 0) *out = static_cast<Out>(sum);
}
