#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "device/device.hpp"

namespace halfcheck {

enum class MemoryKind : std::uint8_t { device, managed, pinned, registered };

struct MemoryRange {
  DeviceAddress begin = 0;
  std::size_t bytes = 0;
  MemoryKind kind = MemoryKind::device;
};

// What stands behind the stand-in CUDA libraries, which call it from one thread at a time.
// Its KernelFault and CannotRun become the failing call's error code, after a report().
class Machine {
 public:
  using ModuleId = std::uint64_t;

  virtual ~Machine() = default;

  virtual DeviceInfo info() const = 0;

  // The host can address every kind but `device`. Throws std::bad_alloc if there is no room.
  virtual DeviceAddress allocate(std::size_t bytes, MemoryKind kind) = 0;
  // Of an allocation's start, or of registered memory.
  virtual void release(DeviceAddress begin) = 0;
  virtual void register_host_memory(DeviceAddress begin, std::size_t bytes) = 0;
  // Nothing for ordinary host memory. Throws KernelFault for an address that was released, or that
  // lies just outside an allocation.
  virtual std::optional<MemoryRange> find(DeviceAddress address) = 0;
  // Within one range that find() gives.
  virtual void write(DeviceAddress to, std::span<const std::byte> from) = 0;
  virtual void read(DeviceAddress from, std::span<std::byte> to, bool is_for_host) = 0;

  virtual ModuleId load(const KernelImage& image) = 0;
  // A variable in global or constant memory, which find() knows from then on.
  virtual std::optional<MemoryRange> variable(ModuleId module, const std::string& name) = 0;
  // Returns when the kernel has ended.
  virtual void launch(ModuleId module, const Launch& launch) = 0;

  // Told of each KernelFault or CannotRun that ends a call, whether or not it threw that itself.
  virtual void report(std::string_view call, const std::exception& error) = 0;

  // A test double changes these.

  virtual std::size_t total_memory() const;
  // Before each call. Anything but 0 is the call's result.
  virtual int intercept(const char* /*call*/) { return 0; }
  // For events.
  virtual double milliseconds();
  virtual void run_host_function(const std::function<void()>& function) { function(); }
};

// Exported by the stand-in libcuda.so.1. Before any CUDA call, it replaces the machine of
// `halfcheck run`. The caller keeps its ownership.
extern "C" void halfcheck_use_machine(Machine* machine);

}  // namespace halfcheck
