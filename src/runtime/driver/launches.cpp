#include <fmt/core.h>

#include "runtime/driver/driver.hpp"
#include "support/errors.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

// `extra` may give them all in one buffer, laid out as in the kernel.
std::vector<std::vector<std::byte>> copy_arguments(const Kernel& kernel, void** each,
                                                   void** extra) {
  const std::byte* packed = nullptr;
  for (; extra != nullptr && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) packed = static_cast<const std::byte*>(extra[1]);
  }
  require(kernel.parameters.empty() || (each == nullptr) != (packed == nullptr));
  std::vector<std::vector<std::byte>> arguments;
  arguments.reserve(kernel.parameters.size());
  for (const ptx::Parameter& parameter : kernel.parameters) {
    const std::byte* const first =
        packed != nullptr ? packed + parameter.offset : static_cast<const std::byte*>(*each++);
    arguments.emplace_back(first, first + parameter.bytes);
  }
  return arguments;
}

void check_cooperative(const CUDA_KERNEL_NODE_PARAMS& wanted) {
  int each = 0;
  cuOccupancyMaxActiveBlocksPerMultiprocessor(
      &each, wanted.func, static_cast<int>(wanted.blockDimX * wanted.blockDimY * wanted.blockDimZ),
      wanted.sharedMemBytes);
  const std::uint64_t blocks = std::uint64_t{wanted.gridDimX} * wanted.gridDimY * wanted.gridDimZ;
  const std::uint64_t resident = std::uint64_t{architecture().multiprocessors} * each;
  if (blocks > resident) {
    throw KernelFault(Cause::launch,
                      fmt::format("a cooperative launch has {} blocks, but only {} fit at once",
                                  blocks, resident));
  }
}

// Returns whether they make the launch cooperative. The others only tune it, or let it start early.
bool read_attributes(std::span<const CUlaunchAttribute> attributes) {
  bool is_cooperative = false;
  for (const auto& [id, padding, value] : attributes) {
    if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) is_cooperative = value.cooperative != 0;
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
        value.clusterDim.x * value.clusterDim.y * value.clusterDim.z > 1)
      unsupported("a launch in clusters");
  }
  return is_cooperative;
}

}  // namespace

Node halfcheck::driver::kernel_node(const CUDA_KERNEL_NODE_PARAMS& wanted, bool is_cooperative) {
  const Kernel& kernel = state().kernels.at(wanted.func);
  if (is_cooperative) check_cooperative(wanted);
  Launch launch{kernel.entry,
                {wanted.gridDimX, wanted.gridDimY, wanted.gridDimZ},
                {wanted.blockDimX, wanted.blockDimY, wanted.blockDimZ},
                wanted.sharedMemBytes,
                copy_arguments(kernel, wanted.kernelParams, wanted.extra)};
  launch.shared_limit = attribute_of(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  return {CU_GRAPH_NODE_TYPE_KERNEL,
          [module = kernel.module, launch = std::move(launch), is_cooperative]() mutable {
            Ownership barrier;
            if (is_cooperative) {
              constexpr std::array<std::byte, 8> zeros{};
              barrier = allocate(zeros.size(), MemoryKind::device);
              machine().write(launch.grid_barrier = barrier->begin, zeros);
            }
            machine().launch(module, launch);
          }};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return call(__func__, [&] {
    enqueue(stream, kernel_node({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                 shared_bytes, arguments, extra}));
  });
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** arguments) {
  return call(__func__, [&] {
    enqueue(stream, kernel_node({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                 shared_bytes, arguments},
                                /*is_cooperative=*/true));
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** extra) {
  return call(__func__, [&] {
    require(config != nullptr);
    enqueue(config->hStream,
            kernel_node(
                {function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX,
                 config->blockDimY, config->blockDimZ, config->sharedMemBytes, arguments, extra},
                read_attributes({config->attrs, config->numAttrs})));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
