// Launchers as people write them, each with ways to go wrong.
#include <cuda_fp16.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

enum class Status { success, unsupported };
enum Conduct {
  sound,
  returns_code,
  throws,
  exits,
  aborts,
  hangs,
  launches_nothing,
  drops_the_tail,
  swallows_a_large_block,
  overruns_and_returns_code,
  forgets_to_opt_in,
  uses_managed_memory,
  computes_on_the_host,
  copies_too_much,
};

template <class T>
__global__ void add(T* out, const T* x, const T* y, long n) {
  const long i = static_cast<long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = float(x[i]) + float(y[i]);
}

// It misbehaves only where n is odd.
template <class T>
cudaError_t launch_add(T* out, const T* x, const T* y, long n, cudaStream_t stream, int conduct) {
  std::printf("adding %ld elements\n", n);
  if (n % 2 == 0) conduct = sound;
  if (conduct == returns_code) return cudaErrorInvalidValue;
  if (conduct == throws) throw std::invalid_argument("n must be even");
  if (conduct == exits) std::exit(0);
  assert(conduct != aborts);
  for (volatile bool spins = conduct == hangs; spins;) {
  }
  if (conduct == launches_nothing) return cudaSuccess;
  if (conduct == uses_managed_memory) cudaMallocManaged(&out, 16);
  if (conduct == copies_too_much) cudaMemcpy(out, x, (n + 1) * sizeof(T), cudaMemcpyDefault);
  if (conduct == computes_on_the_host) {
    for (long i = 0; i < n; ++i) {
      T a, b;
      cudaMemcpy(&a, x + i, sizeof a, cudaMemcpyDeviceToHost);
      cudaMemcpy(&b, y + i, sizeof b, cudaMemcpyDeviceToHost);
      a = float(a) + float(b);
      cudaMemcpy(out + i, &a, sizeof a, cudaMemcpyHostToDevice);
    }
    return cudaSuccess;
  }
  const int threads = conduct == swallows_a_large_block ? 2048 : 256;
  const long blocks = conduct == drops_the_tail ? (n - 1) / threads : (n + threads - 1) / threads;
  add<<<blocks, threads, conduct == forgets_to_opt_in ? 64 << 10 : 0, stream>>>(
      out, x, y, n + (conduct == overruns_and_returns_code));
  cudaGetLastError();  // An empty grid is an error too.
  return conduct == overruns_and_returns_code ? cudaErrorInvalidValue : cudaSuccess;
}

__constant__ float inverse_cols;

__global__ void accumulate(float* sums, const float* x, long cols, long stride) {
  float sum = 0;
  for (long i = threadIdx.x; i < cols; i += blockDim.x) sum += x[blockIdx.x * stride + i];
  atomicAdd(&sums[blockIdx.x], sum);
}

__global__ void rescale(float* out, const float* sums) {
  out[blockIdx.x] = sums[blockIdx.x] * inverse_cols;
}

struct MeanParams {
  float* out;
  const float* x;
  long rows, cols, x_stride;
  bool clears;
};

// Its workspace is sized by its first call, which is right only if each case starts afresh.
void row_means(const MeanParams& p) {
  static float* sums = nullptr;
  if (p.rows == 0) return;
  if (sums == nullptr) cudaMalloc(&sums, p.rows * sizeof(float));
  if (p.clears) cudaMemset(sums, 0, p.rows * sizeof(float));
  const float inverse = 1.0F / p.cols;
  cudaMemcpyToSymbol(inverse_cols, &inverse, sizeof inverse);
  accumulate<<<p.rows, 32>>>(sums, p.x, p.cols, p.x_stride);
  rescale<<<p.rows, 1>>>(p.out, sums);
}

// Nothing defines it, and only main() needs it.
int benchmark();
int main() { return benchmark(); }
