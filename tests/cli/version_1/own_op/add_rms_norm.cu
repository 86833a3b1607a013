#include <cuda_bf16.h>
#include <cuda_fp16.h>

// One warp a row, accumulating in f32.
template <class T>
__global__ void add_rms_norm(T* out, const T* x, const T* residual, const T* weight, int cols,
                             float eps) {
  const size_t row = size_t(blockIdx.x) * cols;
  const auto total = [&](int col) { return float(x[row + col]) + float(residual[row + col]); };

  float squares = 0;
  for (int col = threadIdx.x; col < cols; col += 32) squares += total(col) * total(col);
  for (int gap = 16; gap > 0; gap /= 2) squares += __shfl_xor_sync(~0U, squares, gap);

  const float scale = rsqrtf(squares / cols + eps);
  for (int col = threadIdx.x; col < cols; col += 32) {
    out[row + col] = T(total(col) * scale * float(weight[col]));
  }
}
