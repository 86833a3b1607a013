// Kernels in the manner of a training loop, on B sequences of T tokens with C channels.
#include <cuda_bf16.h>

#define CEIL_DIV(M, N) (((M) + (N) - 1) / (N))
typedef __nv_bfloat16 floatX;

template <class T>
__host__ __device__ T ceil_div(T dividend, T divisor) {
  return (dividend + divisor - 1) / divisor;
}

__global__ void layernorm_forward_kernel(float* out, float* mean, float* rstd, const float* inp,
                                         const float* weight, const float* bias, int N, int C) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= N) return;
  const float* x = inp + row * C;
  double m = 0, v = 0;
  for (int i = 0; i < C; ++i) m += x[i] / double(C);
  for (int i = 0; i < C; ++i) v += (x[i] - m) * (x[i] - m) / C;
  const double s = 1 / sqrt(v + 1e-5);
  for (int i = 0; i < C; ++i) out[row * C + i] = (x[i] - m) * s * weight[i] + bias[i];
  mean[row] = m;
  rstd[row] = s;
}

void layernorm_forward(float* out, float* mean, float* rstd, const float* inp, const float* weight,
                       const float* bias, int B, int T, int C, const int block_size) {
  const int N = B * T;
  const int grid_size = ceil_div(N, block_size);
  layernorm_forward_kernel<<<grid_size, block_size>>>(out, mean, rstd, inp, weight, bias, N, C);
}

__global__ void residual_kernel(floatX* out, const floatX* inp1, const floatX* inp2, size_t N) {
  const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < N) out[i] = float(inp1[i]) + float(inp2[i]);
}

__global__ void sgemm(const float* A, const float* B, float* C, int M, int N, int K) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const int col = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= M || col >= N) return;
  float sum = 0;
  for (int i = 0; i < K; ++i) sum += A[row * K + i] * B[i * N + col];
  C[row * N + col] = sum;
}

void multiply(const float* a, const float* b, float* c, int m, int n, int k) {
  const dim3 block(32, 4), grid(CEIL_DIV(n, block.x), CEIL_DIV(m, block.y));
  sgemm<<<grid, block>>>(a, b, c, m, n, k);
}
