#include "runtime/cudart/cudart.hpp"

using namespace halfcheck::cudart;

namespace {

void describe(cudaDeviceProp& all, int device) {
  all = {};
  check(cuDeviceGetName(all.name, sizeof all.name, device));
  check(cuDeviceTotalMem(&all.totalGlobalMem, device));
  const auto get = [&](auto& field, cudaDeviceAttr which) {
    int value = 0;
    check(cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(which), device));
    field = value;
  };
  get(all.major, cudaDevAttrComputeCapabilityMajor);
  get(all.minor, cudaDevAttrComputeCapabilityMinor);
  get(all.multiProcessorCount, cudaDevAttrMultiProcessorCount);
  get(all.maxThreadsPerMultiProcessor, cudaDevAttrMaxThreadsPerMultiProcessor);
  get(all.maxBlocksPerMultiProcessor, cudaDevAttrMaxBlocksPerMultiprocessor);
  get(all.sharedMemPerBlock, cudaDevAttrMaxSharedMemoryPerBlock);
  get(all.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin);
  get(all.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  get(all.reservedSharedMemPerBlock, cudaDevAttrReservedSharedMemoryPerBlock);
  get(all.regsPerBlock, cudaDevAttrMaxRegistersPerBlock);
  get(all.regsPerMultiprocessor, cudaDevAttrMaxRegistersPerMultiprocessor);
  get(all.warpSize, cudaDevAttrWarpSize);
  get(all.memPitch, cudaDevAttrMaxPitch);
  get(all.maxThreadsPerBlock, cudaDevAttrMaxThreadsPerBlock);
  for (int axis = 0; axis < 3; ++axis) {
    get(all.maxThreadsDim[axis], static_cast<cudaDeviceAttr>(cudaDevAttrMaxBlockDimX + axis));
    get(all.maxGridSize[axis], static_cast<cudaDeviceAttr>(cudaDevAttrMaxGridDimX + axis));
  }
  get(all.totalConstMem, cudaDevAttrTotalConstantMemory);
  get(all.textureAlignment, cudaDevAttrTextureAlignment);
  get(all.texturePitchAlignment, cudaDevAttrTexturePitchAlignment);
  get(all.surfaceAlignment, cudaDevAttrSurfaceAlignment);
  get(all.memoryBusWidth, cudaDevAttrGlobalMemoryBusWidth);
  get(all.l2CacheSize, cudaDevAttrL2CacheSize);
  get(all.asyncEngineCount, cudaDevAttrAsyncEngineCount);
  get(all.concurrentKernels, cudaDevAttrConcurrentKernels);
  get(all.canMapHostMemory, cudaDevAttrCanMapHostMemory);
  get(all.hostRegisterSupported, cudaDevAttrHostRegisterSupported);
  get(all.canUseHostPointerForRegisteredMem, cudaDevAttrCanUseHostPointerForRegisteredMem);
  get(all.unifiedAddressing, cudaDevAttrUnifiedAddressing);
  get(all.managedMemory, cudaDevAttrManagedMemory);
  get(all.concurrentManagedAccess, cudaDevAttrConcurrentManagedAccess);
  get(all.memoryPoolsSupported, cudaDevAttrMemoryPoolsSupported);
  get(all.streamPrioritiesSupported, cudaDevAttrStreamPrioritiesSupported);
  get(all.globalL1CacheSupported, cudaDevAttrGlobalL1CacheSupported);
  get(all.localL1CacheSupported, cudaDevAttrLocalL1CacheSupported);
  get(all.computePreemptionSupported, cudaDevAttrComputePreemptionSupported);
  get(all.cooperativeLaunch, cudaDevAttrCooperativeLaunch);
  get(all.clusterLaunch, cudaDevAttrClusterLaunch);
#if CUDART_VERSION < 13000
  get(all.clockRate, cudaDevAttrClockRate);
  get(all.memoryClockRate, cudaDevAttrMemoryClockRate);
  get(all.deviceOverlap, cudaDevAttrGpuOverlap);
#endif
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call(__func__, Needs::driver, [&] { return *version = CUDART_VERSION, 0; });
}

cudaError_t cudaDriverGetVersion(int* version) {
  return call(__func__, Needs::driver, [&] { return cuDriverGetVersion(version); });
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  return call(__func__, Needs::driver, [&] {
    return cuGetProcAddress(name, function, static_cast<int>(version), flags,
                            twin<CUdriverProcAddressQueryResult>(status));
  });
}

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" cudaError_t cudaGetDriverEntryPoint(const char* name, void** function,
                                               unsigned long long flags,
                                               cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, Needs::driver, [&] { return cuDeviceGetCount(count); });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, Needs::driver, [&] { return cuDeviceGet(device, 0); });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] { return cuDeviceGet(&device, device); });
}

cudaError_t cudaInitDevice(int device, unsigned /*device_flags*/, unsigned /*flags*/) {
  return cudaSetDevice(device);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* all, int device) {
  return call(__func__, Needs::driver, [&] { return describe(*all, device), 0; });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  return call(__func__, Needs::driver, [&] {
    return cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(which), device);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  return call(__func__, Needs::driver, [&] { return cuDeviceGetPCIBusId(id, length, device); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  return call(__func__, Needs::driver, [&] { return cuDeviceCanAccessPeer(can, device, peer); });
}

cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return call(__func__, Needs::driver, [&] { return cuDevicePrimaryCtxSetFlags(0, flags); });
}

cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return call(__func__, [&] { return cuCtxGetFlags(flags); });
}

cudaError_t cudaDeviceReset() {
  return call(__func__, Needs::driver, [] { return cuDevicePrimaryCtxReset(0); });
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return call(__func__, [&] { return cuCtxGetLimit(value, static_cast<CUlimit>(limit)); });
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return call(__func__, [&] { return cuCtxSetLimit(static_cast<CUlimit>(limit), value); });
}

cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache preference) {
  return call(__func__, [&] { return cuCtxSetCacheConfig(static_cast<CUfunc_cache>(preference)); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] { return cuCtxGetStreamPriorityRange(least, greatest); });
}

// As on a GPU with no profiler attached, these do nothing. Not every toolkit has their header.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" cudaError_t cudaProfilerStart() { return cudaSuccess; }
extern "C" cudaError_t cudaProfilerStop() { return cudaSuccess; }
// NOLINTEND(readability-identifier-naming)

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
