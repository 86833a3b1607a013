// Adds x to a residual in place, and quantises the sum to int8 by row. A warp takes a row.
#include <cuda_bf16.h>

#include <cstdint>

enum Fault { none, truncated_codes, truncated_residual, no_stride, one_stride, wrong_scale };

__global__ void add_quantize(int8_t* codes, float* scale, __nv_bfloat16* residual,
                             const __nv_bfloat16* x, int cols, long x_stride, long codes_stride,
                             int fault) {
  if (fault == no_stride) x_stride = cols;
  if (fault == one_stride) codes_stride = x_stride;
  x += blockIdx.x * x_stride;
  codes += blockIdx.x * codes_stride;
  residual += static_cast<long>(blockIdx.x) * cols;

  float largest = 1e-6F;
  for (int i = threadIdx.x; i < cols; i += 32)
    largest = fmaxf(largest, fabsf(float(x[i]) + float(residual[i])));
  for (int lanes = 16; lanes > 0; lanes /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, lanes));
  const float step = largest / 127;
  if (threadIdx.x == 0) scale[blockIdx.x] = fault == wrong_scale ? largest / 128 : step;

  for (int i = threadIdx.x; i < cols; i += 32) {
    const float total = float(x[i]) + float(residual[i]);
    codes[i] =
        fault == truncated_codes ? __float2int_rz(total / step) : __float2int_rn(total / step);
    residual[i] =
        fault == truncated_residual ? __float2bfloat16_rz(total) : __float2bfloat16(total);
  }
}

void launch(int8_t* codes, float* scale, __nv_bfloat16* residual, const __nv_bfloat16* x, int rows,
            int cols, long x_stride, long codes_stride) {
  add_quantize<<<rows, 32>>>(codes, scale, residual, x, cols, x_stride, codes_stride, none);
}

// Rounds x to int4, in pairs, and negates it in place.
__global__ void to_int4(uint8_t* codes, float* x, long n) {
  const long pair = static_cast<long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (2 * pair >= n) return;
  unsigned byte = 0;
  for (int half = 0; half < 2 && 2 * pair + half < n; ++half) {
    float& value = x[2 * pair + half];
    byte |= (min(max(__float2int_rn(value), -8), 7) & 15) << 4 * half;
    value = -value;
  }
  codes[pair] = byte;
}
