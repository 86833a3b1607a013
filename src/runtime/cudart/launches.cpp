// Kernels, their launches, and graphs of them.
#include <vector>

#include "runtime/cudart/cudart.hpp"

using namespace halfcheck::cudart;

namespace {

struct Configuration {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

// A launch's arguments may launch kernels themselves.
std::vector<Configuration>& configurations() {
  thread_local auto* const stack = new std::vector<Configuration>;
  return *stack;
}

CUresult launch(const void* function, const Configuration& wanted, void** arguments,
                CUlaunchAttribute* attributes = nullptr, unsigned count = 0) {
  const auto [grid, block, shared_bytes, stream] = wanted;
  const CUlaunchConfig config{
      grid.x,
      grid.y,
      grid.z,
      block.x,
      block.y,
      block.z,
      shared_bytes > UINT32_MAX ? UINT32_MAX : static_cast<unsigned>(shared_bytes),
      stream,
      attributes,
      count};
  return cuLaunchKernelEx(&config, find_kernel(function), arguments, nullptr);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
  configurations().push_back({grid, block, shared_bytes, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void* stream) {
  if (configurations().empty()) return cudaErrorMissingConfiguration;
  const Configuration last = configurations().back();
  configurations().pop_back();
  *grid = last.grid;
  *block = last.block;
  *shared_bytes = last.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = last.stream;
  return cudaSuccess;
}

// Its result is dropped too, so the kernel is loaded only by the launch.
cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(function));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  const cudaError_t result = cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
  if (result != cudaSuccess) defer_fault(result);
  return result;
}
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return call(__func__,
              [&] { return launch(function, {grid, block, shared_bytes, stream}, arguments); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return call(__func__, [&] {
    return launch(function,
                  {config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream},
                  arguments, twin<CUlaunchAttribute>(config->attrs), config->numAttrs);
  });
}

cudaError_t cudaLaunchCooperativeKernel(const void* function, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  CUlaunchAttribute together{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}};
  return call(__func__, [&] {
    return launch(function, {grid, block, shared_bytes, stream}, arguments, &together, 1);
  });
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t* found, const void* function) {
  return call(__func__, [&] { return *found = find_kernel(function), 0; });
}

cudaError_t cudaGetKernel(cudaKernel_t* found, const void* function) {
  return cudaGetFuncBySymbol(twin<cudaFunction_t>(found), function);
}

cudaError_t cudaFuncGetName(const char** name, const void* function) {
  return call(__func__, [&] { return cuFuncGetName(name, find_kernel(function)); });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* all, const void* function) {
  return call(__func__, [&] {
    const auto get = [&](CUfunction_attribute which) {
      int value = 0;
      check(cuFuncGetAttribute(&value, which, find_kernel(function)));
      return value;
    };
    *all = {.sharedSizeBytes = static_cast<size_t>(get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)),
            .maxThreadsPerBlock = get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
            .numRegs = get(CU_FUNC_ATTRIBUTE_NUM_REGS),
            .ptxVersion = get(CU_FUNC_ATTRIBUTE_PTX_VERSION),
            .binaryVersion = get(CU_FUNC_ATTRIBUTE_BINARY_VERSION),
            .maxDynamicSharedSizeBytes = get(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
            .preferredShmemCarveout = get(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)};
    return 0;
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute which, int value) {
  return call(__func__, [&] {
    return cuFuncSetAttribute(find_kernel(function), static_cast<CUfunction_attribute>(which),
                              value);
  });
}

cudaError_t cudaFuncSetCacheConfig(const void* function, cudaFuncCache preference) {
  return call(__func__, [&] {
    return cuFuncSetCacheConfig(find_kernel(function), static_cast<CUfunc_cache>(preference));
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, size_t shared_bytes) {
  return call(__func__, [&] {
    return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, find_kernel(function), threads,
                                                       shared_bytes);
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image,
                                cudaJitOption* /*options*/, void** /*values*/, unsigned /*count*/,
                                cudaLibraryOption* /*more_options*/, void** /*more_values*/,
                                unsigned /*more_count*/) {
  return call(__func__, [&] {
    return cuLibraryLoadData(library, image, nullptr, nullptr, 0, nullptr, nullptr, 0);
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return call(__func__, [&] { return cuLibraryGetKernel(kernel, library, name); });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return call(__func__, [&] { return cuLibraryUnload(library); });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph,
                                   const cudaGraphNode_t* after, size_t count,
                                   const cudaKernelNodeParams* wanted) {
  return call(__func__, [&] {
    const auto [function, grid, block, shared_bytes, arguments, extra] = *wanted;
    const CUDA_KERNEL_NODE_PARAMS same{
        find_kernel(function), grid.x,    grid.y, grid.z, block.x, block.y, block.z,
        shared_bytes,          arguments, extra};
    return cuGraphAddKernelNode(node, graph, after, count, &same);
  });
}

// NOLINTEND(readability-identifier-naming)
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-reserved-identifier)
