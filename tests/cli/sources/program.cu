// A program for `halfcheck run`. Each argument names one thing that it does.
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

constexpr int n = 1000;
__constant__ float factor;
__device__ int counter;
__managed__ int managed_total;

__global__ void scale(float* out, const float* in, int count, int shift) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = in[i + shift] * factor;  // scale
  if (i == 1 << 20) {
    atomicAdd(&counter, 1);  // unreached
  }
}

__global__ void load_wide(float4* out, const float* in) {
  *out = *reinterpret_cast<const float4*>(in + 1);  // misaligned
}

__global__ void reverse(float* x, bool waits) {
  __shared__ float tile[256];
  tile[threadIdx.x] = x[threadIdx.x];
  if (waits) __syncthreads();
  x[threadIdx.x] = tile[255 - threadIdx.x];  // race
}

__global__ void spin(volatile int* flag) {
  while (*flag == 0) {  // hang
  }
}

__global__ void half_sum(half* out, const float* in) {
  half total = 0;
  for (int i = 0; i < n; ++i) total += __float2half(in[i]);  // narrow
  *out = total;
}

__global__ void invert(float* x) {
  x[threadIdx.x] = 1 / x[threadIdx.x];  // infinity
}

__global__ void count_threads() {
  atomicAdd(&counter, 1);
  atomicAdd(&managed_total, 2);
}

__global__ void rotate(int* x) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const int next = x[(grid.thread_rank() + 1) % grid.size()];
  grid.sync();
  x[grid.thread_rank()] = next;
}

__global__ void idle() {}

float* floats(bool is_filled = true) {
  float* device = nullptr;
  cudaMalloc(&device, n * sizeof(float));
  std::vector<float> host(n);
  for (int i = 0; i < n; ++i) host[i] = i % 7;
  if (is_filled) cudaMemcpy(device, host.data(), n * sizeof(float), cudaMemcpyHostToDevice);
  return device;
}

void print_total(const float* device) {
  std::vector<float> host(n);
  const cudaError_t code = cudaMemcpy(host.data(), device, n * sizeof(float), cudaMemcpyDefault);
  float total = 0;
  for (const float x : host) total += x;
  code == cudaSuccess ? std::printf("total %g\n", total) : std::puts(cudaGetErrorName(code));
}

void scale_and_print(const float* in, int shift = 0) {
  float* const out = floats(false);
  scale<<<4, 256>>>(out, in, n, shift);
  print_total(out);
}

void managed() {
  float* x = nullptr;
  cudaMallocManaged(&x, n * sizeof(float));
  for (int i = 0; i < n; ++i) x[i] = i;
  scale<<<4, 256>>>(x, x, n, 0);
  count_threads<<<3, 5>>>();
  cudaDeviceSynchronize();
  int counted = 0;
  cudaMemcpyFromSymbol(&counted, counter, sizeof counted);
  std::printf("managed %g %d %d\n", x[n - 1], counted, managed_total);
}

void graph() {
  cudaStream_t first, second;
  cudaEvent_t forked, joined;
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  cudaEventCreate(&forked), cudaEventCreate(&joined);
  float* const x = floats();
  cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal);
  cudaEventRecord(forked, first), cudaStreamWaitEvent(second, forked);
  scale<<<4, 256, 0, second>>>(x, x, n, 0);
  cudaEventRecord(joined, second), cudaStreamWaitEvent(first, joined);
  cudaGraph_t captured;
  cudaGraphExec_t executable;
  cudaStreamEndCapture(first, &captured);
  cudaGraphInstantiate(&executable, captured);
  print_total(x);
  cudaGraphLaunch(executable, first), cudaGraphLaunch(executable, first);
  cudaStreamSynchronize(first);
  print_total(x);
}

void cooperative() {
  int* x = nullptr;
  cudaMallocManaged(&x, 256 * sizeof(int));
  for (int i = 0; i < 256; ++i) x[i] = i;
  void* arguments[] = {&x};
  cudaLaunchCooperativeKernel(reinterpret_cast<void*>(rotate), 4, 64, arguments);
  cudaDeviceSynchronize();
  std::printf("rotated %d %d\n", x[63], x[255]);
}

void use_after_free() {
  float* const x = floats();
  cudaFree(x);
  floats();
  scale_and_print(x);
}

void hang() {
  int* flag = nullptr;
  cudaMalloc(&flag, sizeof(int));
  cudaMemset(flag, 0, sizeof(int));
  spin<<<1, 1>>>(flag);
}

void time_launches() {
  idle<<<1, 32>>>();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 10000; ++i) idle<<<1, 32>>>();
  std::printf(
      "%g\n",
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / 10000);
}

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> actions = {
      {"sound", [] { scale_and_print(floats()); }},
      {"managed", managed},
      {"graph", graph},
      {"cooperative", cooperative},
      {"stray", [] { scale_and_print(floats(), 1); }},
      {"misaligned", [] { load_wide<<<1, 1>>>(reinterpret_cast<float4*>(floats()), floats()); }},
      {"freed", use_after_free},
      {"unwritten", [] { scale_and_print(floats(false)); }},
      {"barrier", [] { reverse<<<1, 256>>>(floats(), true); }},
      {"race", [] { reverse<<<1, 256>>>(floats(), false); }},
      {"hang", hang},
      {"narrow", [] { half_sum<<<1, 1>>>(reinterpret_cast<half*>(floats()), floats()); }},
      {"infinity", [] { invert<<<1, 32>>>(floats()); }},
      {"large_block", [] { idle<<<1, 2048>>>(); }},
      {"long_copy", [] { cudaMemset(floats(), 0, n * sizeof(float) + 1); }},
      {"unsupported",
       [] {
         cudaIpcMemHandle_t handle;
         cudaIpcGetMemHandle(&handle, floats());
       }},
      {"killed", [] { std::fflush(stdout), kill(getpid(), 9); }},
      {"launches", time_launches}};
  const float two = 2;
  cudaMemcpyToSymbol(factor, &two, sizeof two);
  for (int i = 1; i < argc; ++i) actions.at(argv[i])();
}
