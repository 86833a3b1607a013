#include <cuda_bf16.h>
#include <cuda_fp16.h>

// One warp a row, accumulating in f32. It adds x to the residual in place, and normalises the sum.
template <class T>
__global__ void add_rms_norm(T* out, T* residual, float* rstd, const T* x, const T* weight,
                             int cols, float eps) {
  const size_t row = size_t(blockIdx.x) * cols;

  float squares = 0;
  for (int col = threadIdx.x; col < cols; col += 32) {
    const T total = T(float(x[row + col]) + float(residual[row + col]));
    residual[row + col] = total;
    squares += float(total) * float(total);
  }
  for (int gap = 16; gap > 0; gap /= 2) squares += __shfl_xor_sync(~0U, squares, gap);

  const float scale = rsqrtf(squares / cols + eps);
  if (threadIdx.x == 0) rstd[blockIdx.x] = scale;
  for (int col = threadIdx.x; col < cols; col += 32) {
    out[row + col] = T(float(residual[row + col]) * scale * float(weight[col]));
  }
}
