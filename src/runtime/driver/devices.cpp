// The one device, and its contexts.
#include <unistd.h>

#include <cstdio>

#include "runtime/driver/driver.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

// Whatever is not here is a feature that the emulator lacks, or the size of one.
int device_attribute(CUdevice_attribute which) {
  const Architecture& arch = architecture();
  const auto shared_bytes = static_cast<int>(arch.shared_bytes_per_block);
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return arch.number / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return arch.number % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return static_cast<int>(arch.multiprocessors);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return static_cast<int>(arch.warps_per_multiprocessor) * 32;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return static_cast<int>(arch.warps_per_multiprocessor) / 2;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return default_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return shared_bytes;
    case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return arch.number >= 80 ? 1024 : 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return shared_bytes + device_attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return largest_grid.x;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return largest_grid.y;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT: return 32;
    case CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 65536;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
    case CU_DEVICE_ATTRIBUTE_SURFACE_ALIGNMENT: return 512;
    // Programs divide by these, which mean nothing here.
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 1'000'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 4096;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO: return 2;
    case CU_DEVICE_ATTRIBUTE_GPU_OVERLAP:
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH: return 1;
    default: return 0;
  }
}

template <class Body>
CUresult call_on(CUdevice device, const char* name, const Body& body) {
  return call(name, Needs::init, [&] {
    require(device == 0, CUDA_ERROR_INVALID_DEVICE);
    body();
  });
}

CUresult create_context(const char* name, CUcontext* context, CUdevice device) {
  return call_on(device, name, [&] {
    give(context, the_context());
    context_stack().push_back(the_context());
  });
}

// They tune a GPU, and change no result.
std::map<CUlimit, std::size_t>& limits() {
  static auto* const values = new std::map<CUlimit, std::size_t>{
      {CU_LIMIT_STACK_SIZE, 1024}, {CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20}};
  return *values;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

CUresult cuInit(unsigned flags) {
  return call(__func__, Needs::nothing, [&] {
    require(flags == 0);
    state().is_initialised = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  return call(__func__, Needs::nothing, [&] { give(version, CUDA_VERSION); });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, Needs::init, [&] { give(count, 1); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call_on(ordinal, __func__, [&] { give(device, 0); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call_on(device, __func__,
                 [&] { std::snprintf(name, length, "%s", machine().info().name.c_str()); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call_on(device, __func__, [&] { give(uuid, {}); });
}

CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return call_on(device, __func__, [&] { std::snprintf(id, length, "0000:00:00.0"); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return call_on(device, __func__, [&] { give(value, device_attribute(which)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call_on(device, __func__, [&] { give(bytes, machine().total_memory()); });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return call_on(device | peer, __func__, [&] { give(can, 0); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call_on(device, __func__, [&] {
    give(context, the_context());
    state().has_primary_context = true;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call_on(device, __func__, [] {});
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return call_on(device, __func__, [] { state().allocations.clear(); });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned /*flags*/) {
  return call_on(device, __func__, [] {});
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return call_on(device, __func__, [&] {
    give(flags, 0);
    give(active, state().has_primary_context ? 1 : 0);
  });
}

#undef cuCtxCreate
extern "C" CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  return create_context(__func__, context, device);
}

extern "C" CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam* /*affinity*/,
                                   int /*count*/, unsigned /*flags*/, CUdevice device) {
  return create_context(__func__, context, device);
}

extern "C" CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* /*parameters*/,
                                   unsigned /*flags*/, CUdevice device) {
  return create_context(__func__, context, device);
}

CUresult cuCtxDestroy(CUcontext context) {
  return call(__func__, Needs::init, [&] {
    require(context == the_context(), CUDA_ERROR_INVALID_CONTEXT);
    if (!context_stack().empty()) context_stack().pop_back();
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, Needs::init, [&] {
    require(context == the_context(), CUDA_ERROR_INVALID_CONTEXT);
    context_stack().push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    give_if_asked(context, context_stack().back());
    context_stack().pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, Needs::init, [&] {
    require(context == nullptr || context == the_context(), CUDA_ERROR_INVALID_CONTEXT);
    if (!context_stack().empty()) context_stack().pop_back();
    if (context != nullptr) context_stack().push_back(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, Needs::init,
              [&] { give(context, context_stack().empty() ? nullptr : context_stack().back()); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call(__func__, [&] { give(device, 0); });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return call(__func__, [&] { give(flags, CU_CTX_MAP_HOST); });
}

CUresult cuCtxGetId(CUcontext /*context*/, unsigned long long* id) {
  return call(__func__, Needs::init, [&] { give(id, 1); });
}

CUresult cuCtxGetApiVersion(CUcontext /*context*/, unsigned* version) {
  return call(__func__, Needs::init, [&] { give(version, 3020); });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [] {
    for (const auto& capture : state().captures) capture->is_invalid = true;
    require(state().captures.empty(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  });
}

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return call(__func__, [&] { give(value, limits()[limit]); });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return call(__func__, [&] { limits()[limit] = value; });
}

CUresult cuCtxSetCacheConfig(CUfunc_cache /*preference*/) {
  return call(__func__, [] {});
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    give_if_asked(least, 0);
    give_if_asked(greatest, -5);
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
