// Allocations, and what a pointer points to.
#include <fmt/core.h>

#include <cstring>

#include "runtime/driver/driver.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

Ownership own(const MemoryRange& range) {
  state().allocated_bytes += range.bytes;
  return {new MemoryRange(range), [](const MemoryRange* ended) {
            machine().release(ended->begin);
            state().allocated_bytes -= ended->bytes;
            delete ended;
          }};
}

// A graph's kernels use its addresses at every launch, whenever the program frees them.
CUdeviceptr allocate_for_program(std::size_t bytes, MemoryKind kind) {
  require(bytes != 0);
  const Ownership memory = allocate(bytes, kind);
  for (const auto& capture : state().captures) capture->graph->memory.push_back(memory);
  state().allocations[memory->begin] = memory;
  return memory->begin;
}

void release(CUdeviceptr address, std::initializer_list<MemoryKind> kinds) {
  if (address == 0) return;
  const auto found = state().allocations.find(address);
  if (found != state().allocations.end() && std::ranges::count(kinds, found->second->kind) > 0) {
    state().allocations.erase(found);
    return;
  }
  const std::optional<MemoryRange> range = machine().find(address);
  throw KernelFault(
      Cause::out_of_bounds,
      !range || range->begin == address
          ? fmt::format("{:#x} is not memory of the kind that it frees", address)
          : fmt::format("the pointer is {} into its allocation",
                        counted(static_cast<std::int64_t>(address - range->begin), "byte")));
}

// To ask about a stray pointer is no fault, and a kernel may never use it.
std::optional<MemoryRange> find_leniently(CUdeviceptr address) try {
  return machine().find(address);
} catch (const KernelFault&) {
  return MemoryRange{.begin = address};
}

void get_attribute(void* data, CUpointer_attribute which, CUdeviceptr address,
                   const std::optional<MemoryRange>& range) {
  const auto answer = [&]<class T>(T value) { *static_cast<T*>(data) = value; };
  const MemoryRange known = range.value_or(MemoryRange());
  const bool is_on_host = known.kind == MemoryKind::pinned || known.kind == MemoryKind::registered;
  switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return answer(range ? the_context() : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      if (!range) return answer(0U);
      return answer(is_on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return answer(range ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return answer(!range || known.kind != MemoryKind::device ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return answer(known.kind == MemoryKind::managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return answer(range ? 0 : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return answer(known.begin);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return answer(known.bytes);
    default: unsupported(fmt::format("pointer attribute {}", static_cast<int>(which)));
  }
}

void require_managed(CUdeviceptr address) {
  const std::optional<MemoryRange> range = machine().find(address);
  require(range && range->kind == MemoryKind::managed);
}

CUmemoryPool the_pool() { return reinterpret_cast<CUmemoryPool>(&state().allocations); }

}  // namespace

Ownership halfcheck::driver::allocate(std::size_t bytes, MemoryKind kind) {
  require(bytes <= machine().total_memory() -
                       std::min(state().allocated_bytes, machine().total_memory()),
          CUDA_ERROR_OUT_OF_MEMORY);
  return own({machine().allocate(bytes, kind), bytes, kind});
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    give_if_asked(free, machine().total_memory() -
                            std::min(state().allocated_bytes, machine().total_memory()));
    give_if_asked(total, machine().total_memory());
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call(__func__, [&] { give(address, allocate_for_program(bytes, MemoryKind::device)); });
}

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                         unsigned /*element_bytes*/) {
  return call(__func__, [&] {
    give(pitch, (width + 511) / 512 * 512);
    give(address, allocate_for_program(*pitch * height, MemoryKind::device));
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { give(address, allocate_for_program(bytes, MemoryKind::managed)); });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] {
    give(address, std::bit_cast<void*>(allocate_for_program(bytes, MemoryKind::pinned)));
  });
}

CUresult cuMemAllocHost(void** address, size_t bytes) { return cuMemHostAlloc(address, bytes, 0); }

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    stream_of(stream);
    give(address, bytes == 0 ? 0 : allocate_for_program(bytes, MemoryKind::device));
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool /*pool*/,
                                 CUstream stream) {
  return cuMemAllocAsync(address, bytes, stream);
}

CUresult cuMemFree(CUdeviceptr address) {
  return call(__func__, [&] { release(address, {MemoryKind::device, MemoryKind::managed}); });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream /*stream*/) { return cuMemFree(address); }

CUresult cuMemFreeHost(void* address) {
  return call(__func__,
              [&] { release(reinterpret_cast<CUdeviceptr>(address), {MemoryKind::pinned}); });
}

CUresult cuMemHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] {
    const auto begin = reinterpret_cast<CUdeviceptr>(memory);
    require(memory != nullptr && bytes != 0);
    require(!find_leniently(begin) && !find_leniently(begin + bytes - 1),
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    machine().register_host_memory(begin, bytes);
    state().allocations[begin] = own({begin, bytes, MemoryKind::registered});
  });
}

CUresult cuMemHostUnregister(void* memory) {
  return call(__func__, [&] {
    const auto begin = reinterpret_cast<CUdeviceptr>(memory);
    require(state().allocations.contains(begin), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    release(begin, {MemoryKind::registered});
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned /*flags*/) {
  return call(__func__, [&] {
    const std::optional<MemoryRange> range = machine().find(reinterpret_cast<CUdeviceptr>(memory));
    require(range && range->kind != MemoryKind::device);
    give(address, reinterpret_cast<CUdeviceptr>(memory));
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* begin, size_t* bytes, CUdeviceptr address) {
  return call(__func__, [&] {
    const MemoryRange range = find_leniently(address).value_or(MemoryRange());
    require(range.bytes != 0, CUDA_ERROR_NOT_FOUND);
    give_if_asked(begin, range.begin);
    give_if_asked(bytes, range.bytes);
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute which, CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    const std::optional<MemoryRange> range = find_leniently(address);
    require(range.has_value() && data != nullptr);
    get_attribute(data, which, address, range);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** data,
                                CUdeviceptr address) {
  return call(__func__, Needs::init, [&] {
    for (unsigned i = 0; i < count; ++i)
      get_attribute(data[i], which[i], address, find_leniently(address));
  });
}

// Managed memory never moves here, so these three are only checked.
extern "C" CUresult cuMemPrefetchAsync_v2(CUdeviceptr address, size_t /*bytes*/,
                                          CUmemLocation /*to*/, unsigned /*flags*/,
                                          CUstream /*stream*/) {
  return call(__func__, [&] { require_managed(address); });
}

extern "C" CUresult cuMemAdvise_v2(CUdeviceptr address, size_t /*bytes*/, CUmem_advise /*advice*/,
                                   CUmemLocation /*where*/) {
  return call(__func__, [&] { require_managed(address); });
}

CUresult cuStreamAttachMemAsync(CUstream /*stream*/, CUdeviceptr address, size_t /*bytes*/,
                                unsigned /*flags*/) {
  return call(__func__, [&] { require_managed(address); });
}

// There is one pool, which keeps nothing, so that a use after a free shows.
CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice /*device*/) {
  return call(__func__, Needs::init, [&] { give(pool, the_pool()); });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return cuDeviceGetDefaultMemPool(pool, device);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute /*which*/, void* /*value*/) {
  return call(__func__, Needs::init, [&] { require(pool == the_pool()); });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute which, void* value) {
  return call(__func__, Needs::init, [&] {
    require(pool == the_pool());
    if (which < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return give(static_cast<int*>(value), 0);
    give(static_cast<std::uint64_t*>(value),
         which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? 0 : state().allocated_bytes);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t /*bytes*/) {
  return call(__func__, Needs::init, [&] { require(pool == the_pool()); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
