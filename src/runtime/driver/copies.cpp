// Copies and fills.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "runtime/driver/driver.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

using namespace halfcheck;
using namespace halfcheck::driver;

namespace {

constexpr std::size_t piece_bytes = 1 << 20;

// Whether the bytes are the machine's. It throws if they are so only in part, or must be and are
// not.
bool is_on_device(CUdeviceptr address, std::size_t bytes, bool must_be, std::string_view role) {
  const std::optional<MemoryRange> range = machine().find(address);
  if (!range && (must_be || address == 0)) {
    throw KernelFault(Cause::out_of_bounds,
                      fmt::format("its {}, {:#x}, is not device memory", role, address));
  }
  if (!range) return false;
  const std::size_t offset = address - range->begin;
  const bool is_host_memory =
      range->kind == MemoryKind::pinned || range->kind == MemoryKind::registered;
  if (bytes > range->bytes - offset) {
    const auto number = [](std::size_t value) { return static_cast<std::int64_t>(value); };
    throw KernelFault(Cause::out_of_bounds,
                      fmt::format("it takes {} from offset {} of its {}, which has {}",
                                  counted(number(bytes), "byte"), grouped(number(offset)), role,
                                  counted(number(range->bytes), "byte")));
  }
  return !is_host_memory;
}

struct End {
  CUdeviceptr address;
  CUmemorytype type;
};

void copy(End to, End from, std::size_t bytes) {
  if (bytes == 0) return;
  const bool to_device =
      is_on_device(to.address, bytes, to.type == CU_MEMORYTYPE_DEVICE, "destination");
  const bool from_device =
      is_on_device(from.address, bytes, from.type == CU_MEMORYTYPE_DEVICE, "source");
  const auto on_host = [&](End end) {
    return std::span(std::bit_cast<std::byte*>(end.address), bytes);
  };
  if (!from_device && !to_device) {
    std::memmove(on_host(to).data(), on_host(from).data(), bytes);
  } else if (!from_device) {
    machine().write(to.address, on_host(from));
  } else if (!to_device) {
    machine().read(from.address, on_host(to), /*is_for_host=*/true);
  } else {
    std::vector<std::byte> piece;
    for (std::size_t done = 0; done < bytes; done += piece.size()) {
      piece.resize(std::min(piece_bytes, bytes - done));
      machine().read(from.address + done, piece, /*is_for_host=*/false);
      machine().write(to.address + done, piece);
    }
  }
}

End end_of(CUmemorytype type, const void* host, CUdeviceptr device) {
  if (type == CU_MEMORYTYPE_ARRAY) unsupported("a copy to or from a CUDA array");
  return {type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : device, type};
}

End host(const void* address) { return end_of(CU_MEMORYTYPE_HOST, address, 0); }
End device(CUdeviceptr address) { return {address, CU_MEMORYTYPE_DEVICE}; }
End any(CUdeviceptr address) { return {address, CU_MEMORYTYPE_UNIFIED}; }

CUresult copy_call(const char* name, End to, End from, std::size_t bytes, CUstream stream) {
  return call(
      name, [&] { enqueue(stream, {CU_GRAPH_NODE_TYPE_MEMCPY, [=] { copy(to, from, bytes); }}); });
}

CUresult fill_call(const char* name, const CUDA_MEMSET_NODE_PARAMS& fill, CUstream stream) {
  return call(name, [&] { enqueue(stream, fill_node(fill)); });
}

CUDA_MEMCPY3D in_3d(const CUDA_MEMCPY2D& flat) {
  return {.srcXInBytes = flat.srcXInBytes,
          .srcY = flat.srcY,
          .srcMemoryType = flat.srcMemoryType,
          .srcHost = flat.srcHost,
          .srcDevice = flat.srcDevice,
          .srcPitch = flat.srcPitch,
          .dstXInBytes = flat.dstXInBytes,
          .dstY = flat.dstY,
          .dstMemoryType = flat.dstMemoryType,
          .dstHost = flat.dstHost,
          .dstDevice = flat.dstDevice,
          .dstPitch = flat.dstPitch,
          .WidthInBytes = flat.WidthInBytes,
          .Height = flat.Height,
          .Depth = 1};
}

}  // namespace

Node halfcheck::driver::copy_node(const CUDA_MEMCPY3D& box) {
  require(box.Height <= 1 || std::min(box.srcPitch, box.dstPitch) >= box.WidthInBytes);
  const End from = end_of(box.srcMemoryType, box.srcHost, box.srcDevice);
  const End to = end_of(box.dstMemoryType, box.dstHost, box.dstDevice);
  return {CU_GRAPH_NODE_TYPE_MEMCPY, [=] {
            for (std::size_t z = 0; z < box.Depth; ++z) {
              for (std::size_t y = 0; y < box.Height; ++y) {
                const std::size_t to_row = (box.dstZ + z) * box.dstHeight + box.dstY + y;
                const std::size_t from_row = (box.srcZ + z) * box.srcHeight + box.srcY + y;
                copy({to.address + to_row * box.dstPitch + box.dstXInBytes, to.type},
                     {from.address + from_row * box.srcPitch + box.srcXInBytes, from.type},
                     box.WidthInBytes);
              }
            }
          }};
}

Node halfcheck::driver::fill_node(const CUDA_MEMSET_NODE_PARAMS& fill) {
  require(fill.elementSize == 1 || fill.elementSize == 2 || fill.elementSize == 4);
  require(fill.dst % fill.elementSize == 0);
  return {CU_GRAPH_NODE_TYPE_MEMSET, [=] {
            const std::size_t bytes = fill.width * fill.elementSize;
            const std::uint32_t word = fill.elementSize == 4   ? fill.value
                                       : fill.elementSize == 2 ? (fill.value & 0xFFFF) * 0x00010001
                                                               : (fill.value & 0xFF) * 0x01010101;
            const std::vector piece(std::min(bytes, piece_bytes) / 4 + 1, word);
            for (std::size_t row = 0; row < fill.height && bytes != 0; ++row) {
              const CUdeviceptr first = fill.dst + row * fill.pitch;
              is_on_device(first, bytes, /*must_be=*/true, "destination");
              for (std::size_t done = 0; done < bytes; done += piece_bytes) {
                copy(any(first + done), host(piece.data()), std::min(piece_bytes, bytes - done));
              }
            }
          }};
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy_call(__func__, any(to), any(from), bytes, nullptr);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy_call(__func__, any(to), any(from), bytes, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copy_call(__func__, device(to), host(from), bytes, nullptr);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy_call(__func__, device(to), host(from), bytes, stream);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copy_call(__func__, host(to), device(from), bytes, nullptr);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy_call(__func__, host(to), device(from), bytes, stream);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return copy_call(__func__, device(to), device(from), bytes, nullptr);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy_call(__func__, device(to), device(from), bytes, stream);
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* box, CUstream stream) {
  return call(__func__, [&] { enqueue(stream, copy_node(*box)); });
}

CUresult cuMemcpy3D(const CUDA_MEMCPY3D* box) { return cuMemcpy3DAsync(box, nullptr); }

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* flat, CUstream stream) {
  return call(__func__, [&] { enqueue(stream, copy_node(in_3d(*flat))); });
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* flat) { return cuMemcpy2DAsync(flat, nullptr); }

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* flat) { return cuMemcpy2DAsync(flat, nullptr); }

#define HALFCHECK_FILLS(bits, Value)                                                            \
  CUresult cuMemsetD##bits(CUdeviceptr to, Value value, size_t count) {                         \
    return fill_call(__func__, {to, 0, value, sizeof value, count, 1}, nullptr);                \
  }                                                                                             \
  CUresult cuMemsetD##bits##Async(CUdeviceptr to, Value value, size_t count, CUstream stream) { \
    return fill_call(__func__, {to, 0, value, sizeof value, count, 1}, stream);                 \
  }                                                                                             \
  CUresult cuMemsetD2D##bits(CUdeviceptr to, size_t pitch, Value value, size_t width,           \
                             size_t height) {                                                   \
    return fill_call(__func__, {to, pitch, value, sizeof value, width, height}, nullptr);       \
  }                                                                                             \
  CUresult cuMemsetD2D##bits##Async(CUdeviceptr to, size_t pitch, Value value, size_t width,    \
                                    size_t height, CUstream stream) {                           \
    return fill_call(__func__, {to, pitch, value, sizeof value, width, height}, stream);        \
  }
HALFCHECK_FILLS(8, unsigned char)
HALFCHECK_FILLS(16, unsigned short)
HALFCHECK_FILLS(32, unsigned)

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
