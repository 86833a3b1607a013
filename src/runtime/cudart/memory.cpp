#include <array>
#include <type_traits>

#include "runtime/bridge.hpp"
#include "runtime/cudart/cudart.hpp"

using namespace halfcheck::cudart;

namespace {

// As the real runtime does, it goes by the addresses, but holds a copy to its word on one side.
CUDA_MEMCPY3D driver_copy(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                          size_t width, size_t height, cudaMemcpyKind kind) {
  require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
  const auto type = [&](cudaMemcpyKind on_device) {
    return kind == on_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_UNIFIED;
  };
  return {.srcMemoryType = type(cudaMemcpyDeviceToHost),
          .srcDevice = address_of(from),
          .srcPitch = from_pitch,
          .dstMemoryType = type(cudaMemcpyHostToDevice),
          .dstDevice = address_of(to),
          .dstPitch = to_pitch,
          .WidthInBytes = width,
          .Height = height,
          .Depth = 1};
}

CUresult copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const CUDA_MEMCPY3D row = driver_copy(to, 0, from, 0, bytes, 1, kind);
  return cuMemcpy3DAsync(&row, stream);
}

char* within_variable(const void* symbol, size_t offset) {
  return reinterpret_cast<char*>(find_variable(symbol, nullptr)) + offset;  // NOLINT(*-int-to-ptr)
}

// Unlike the driver, the runtime gives null for no bytes.
template <class Allocate>
cudaError_t allocate(const char* name, void** pointer, size_t bytes, const Allocate& allocate) {
  return call(name, [&] {
    require(pointer != nullptr);
    *pointer = nullptr;
    return bytes == 0 ? CUDA_SUCCESS : allocate(twin<CUdeviceptr>(pointer));
  });
}

// A copy that blocks also gives an earlier launch's fault, though it is made all the same.
template <class Copy>
cudaError_t blocking(const char* name, const Copy& copy) {
  return call(name, [&] {
    const int result = copy();
    raise_deferred_fault();
    return result;
  });
}

}  // namespace

CUDA_MEMCPY3D halfcheck::cudart::driver_copy(const cudaMemcpy3DParms& box) {
  if (box.srcArray != nullptr || box.dstArray != nullptr)
    check(halfcheck_unsupported("a copy to or from a CUDA array"));
  CUDA_MEMCPY3D same =
      ::driver_copy(box.dstPtr.ptr, box.dstPtr.pitch, box.srcPtr.ptr, box.srcPtr.pitch,
                    box.extent.width, box.extent.height, box.kind);
  same.Depth = box.extent.depth;
  same.srcHeight = box.srcPtr.ysize;
  same.dstHeight = box.dstPtr.ysize;
  same.srcDevice += box.srcPos.x + (box.srcPos.z * same.srcHeight + box.srcPos.y) * same.srcPitch;
  same.dstDevice += box.dstPos.x + (box.dstPos.z * same.dstHeight + box.dstPos.y) * same.dstPitch;
  return same;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate(__func__, pointer, bytes, [&](auto* to) { return cuMemAlloc(to, bytes); });
}

cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned flags) {
  return allocate(__func__, pointer, bytes,
                  [&](auto* to) { return cuMemAllocManaged(to, bytes, flags); });
}

cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return allocate(__func__, pointer, bytes,
                  [&](auto* to) { return cuMemAllocAsync(to, bytes, stream); });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t stream) {
  return cudaMallocAsync(pointer, bytes, stream);
}

cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  return allocate(__func__, pointer, width * height,
                  [&](auto* to) { return cuMemAllocPitch(to, pitch, width, height, 4); });
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* box, cudaExtent extent) {
  *box = {.xsize = extent.width, .ysize = extent.height};
  return cudaMallocPitch(&box->ptr, &box->pitch, extent.width, extent.height * extent.depth);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return allocate(__func__, pointer, bytes,
                  [&](auto* /*to*/) { return cuMemHostAlloc(pointer, bytes, flags); });
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return cudaHostAlloc(pointer, bytes, 0);
}

cudaError_t cudaFree(void* pointer) {
  return call(__func__, [&] { return cuMemFree(address_of(pointer)); });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return call(__func__, [&] { return cuMemFreeAsync(address_of(pointer), stream); });
}

cudaError_t cudaFreeHost(void* pointer) {
  return call(__func__, [&] { return cuMemFreeHost(pointer); });
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return call(__func__, [&] { return cuMemHostRegister(pointer, bytes, flags); });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return call(__func__, [&] { return cuMemHostUnregister(pointer); });
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* pointer, unsigned flags) {
  return call(__func__, [&] {
    return cuMemHostGetDevicePointer(twin<CUdeviceptr>(on_device), pointer, flags);
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] { return cuMemGetInfo(free, total); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* all, const void* pointer) {
  return call(__func__, Needs::driver, [&] {
    *all = {};
    int is_managed = 0;
    std::array which = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
                        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    std::array<void*, 5> data = {&all->type, &all->device, static_cast<void*>(&all->devicePointer),
                                 static_cast<void*>(&all->hostPointer), &is_managed};
    check(cuPointerGetAttributes(which.size(), which.data(), data.data(), address_of(pointer)));
    if (is_managed != 0) all->type = cudaMemoryTypeManaged;
    return 0;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return blocking(__func__, [&] { return copy(to, from, bytes, kind, nullptr); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] { return copy(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return call(__func__, [&] {
    const CUDA_MEMCPY3D rows = driver_copy(to, to_pitch, from, from_pitch, width, height, kind);
    return cuMemcpy3DAsync(&rows, stream);
  });
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return blocking(__func__, [&] {
    return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, nullptr);
  });
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* box, cudaStream_t stream) {
  return call(__func__, [&] {
    const CUDA_MEMCPY3D same = halfcheck::cudart::driver_copy(*box);
    return cuMemcpy3DAsync(&same, stream);
  });
}

cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms* box) {
  return blocking(__func__, [&] { return cudaMemcpy3DAsync(box, nullptr); });
}

cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return call(__func__,
              [&] { return copy(within_variable(symbol, offset), from, bytes, kind, stream); });
}

cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind kind) {
  return blocking(
      __func__, [&] { return copy(within_variable(symbol, offset), from, bytes, kind, nullptr); });
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t stream) {
  return call(__func__,
              [&] { return copy(to, within_variable(symbol, offset), bytes, kind, stream); });
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind kind) {
  return blocking(__func__,
                  [&] { return copy(to, within_variable(symbol, offset), bytes, kind, nullptr); });
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  return call(__func__, [&] { return *pointer = within_variable(symbol, 0), 0; });
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return call(__func__, [&] { return find_variable(symbol, bytes), 0; });
}

cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return call(__func__, [&] {
    return cuMemsetD2D8Async(address_of(to), pitch, value, width, height, stream);
  });
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int value, size_t width, size_t height) {
  return cudaMemset2DAsync(to, pitch, value, width, height, nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return call(__func__, [&] { return cuMemsetD8Async(address_of(to), value, bytes, stream); });
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return call(__func__, [&] { return cuMemsetD8(address_of(to), value, bytes); });
}

// Managed memory never moves here, so only its address is checked, by a call that all versions
// have.
#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, cudaMemLocation /*to*/,
                                 unsigned /*flags*/, cudaStream_t stream) {
#else
cudaError_t cudaMemPrefetchAsync(const void* pointer, size_t bytes, int /*to*/,
                                 cudaStream_t stream) {
#endif
  return cudaStreamAttachMemAsync(stream, const_cast<void*>(pointer), bytes, cudaMemAttachGlobal);
}

cudaError_t cudaMemAdvise(
    const void* pointer, size_t bytes, cudaMemoryAdvise /*advice*/,
    std::conditional_t<CUDART_VERSION >= 13000, cudaMemLocation, int> /*at*/) {
  return cudaStreamAttachMemAsync(nullptr, const_cast<void*>(pointer), bytes, cudaMemAttachGlobal);
}

cudaError_t cudaStreamAttachMemAsync(cudaStream_t stream, void* pointer, size_t bytes,
                                     unsigned flags) {
  return call(__func__,
              [&] { return cuStreamAttachMemAsync(stream, address_of(pointer), bytes, flags); });
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return call(__func__, [&] { return cuDeviceGetDefaultMemPool(pool, device); });
}

cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return cudaDeviceGetDefaultMemPool(pool, device);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return call(__func__, [&] {
    return cuMemPoolSetAttribute(pool, static_cast<CUmemPool_attribute>(which), value);
  });
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return call(__func__, [&] {
    return cuMemPoolGetAttribute(pool, static_cast<CUmemPool_attribute>(which), value);
  });
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t bytes) {
  return call(__func__, [&] { return cuMemPoolTrimTo(pool, bytes); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
