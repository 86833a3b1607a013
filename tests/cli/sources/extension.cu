// A PyTorch extension: kernels and their bindings in one file.
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda(), #x " must be on a GPU }")

namespace demo {

using torch::Tensor;
constexpr int warp = 32;

__device__ float warp_sum(float value) {
#pragma unroll
  for (int mask = warp / 2; mask > 0; mask /= 2) value += __shfl_xor_sync(~0U, value, mask);
  return value;
}

// One block a row and one thread an element.
template <const int THREADS = 256>
__global__ void rms_norm_f16_kernel(half* x, half* y, float g, int N, int K) {
  __shared__ float sums[THREADS / warp];
  const int at = blockIdx.x * THREADS + threadIdx.x;
  const float value = __half2float(x[at]);
  const float partial = warp_sum(value * value);
  if (threadIdx.x % warp == 0) sums[threadIdx.x / warp] = partial;
  __syncthreads();
  float total = 0;
  for (const float sum : sums) total += sum;
  y[at] = __float2half(value * rsqrtf(total / K + 1e-5f) * g);
}

__global__ void elementwise_add_f32_kernel(float* a, float* b, float* c, int N) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < N) c[i] = a[i] + b[i];
}

#define LAUNCH(K)                                                                 \
  rms_norm_f16_kernel<(K)><<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>( \
      reinterpret_cast<half*>(x.data_ptr()), reinterpret_cast<half*>(y.data_ptr()), g, N, (K));

void rms_norm(Tensor x, Tensor y, float g) {
  CHECK_INPUT(x);
  const int N = x.size(0);
  const int K = x.size(1);
  dim3 block((K));
  dim3 grid((N));
  switch ((K)) {
    case 64: LAUNCH(64) break;
    case 256: LAUNCH(256) break;
    default: throw std::runtime_error("K must be 64 or 256");
  }
}

void add(torch::Tensor a, torch::Tensor b, torch::Tensor c) {
  int N = 1;
#pragma unroll
  for (int i = 0; i < a.dim(); ++i) N *= a.size(i);
  elementwise_add_f32_kernel<<<(N + 128 - 1) / 128, 128>>>(a.data_ptr<float>(), b.data_ptr<float>(),
                                                           c.data_ptr<float>(), N);
}

}  // namespace demo

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("rms_norm", &demo::rms_norm);
  m.def("add", &demo::add);
}
