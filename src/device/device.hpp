#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ptx/dim3.hpp"

namespace halfcheck {

using DeviceAddress = std::uint64_t;

struct DeviceInfo {
  std::string kind;  // "cuda" or "emulator".
  std::string name;  // "NVIDIA H100 80GB HBM3", "PTX emulator".
  int arch = 0;      // 90 for sm_90.
};

// One compiled source file.
struct KernelImage {
  std::string name;  // For messages.
  std::string ptx;
  std::string cubin;                          // Machine code for the device, or empty.
  std::map<std::string, unsigned> registers;  // That a thread of each kernel needs, where known.
};

struct Launch {
  std::string entry;  // The name in the PTX.
  Dim3 grid;
  Dim3 block;
  std::uint32_t shared_bytes = 0;
  std::vector<std::vector<std::byte>> arguments;
  // For the emulator: the 8 zeroed bytes through which a cooperative launch's blocks meet.
  DeviceAddress grid_barrier = 0;
  // Also for the emulator: the dynamic shared memory that the host code has opted in to.
  std::uint32_t shared_limit = UINT32_MAX;
};

// A buffer between two guards. The host may copy to and from all three parts. A kernel may touch
// only the middle one, which the emulator enforces.
struct Allocation {
  std::string name;  // For messages.
  std::size_t guard_before = 0;
  std::size_t bytes = 0;
  std::size_t guard_after = 0;
};

// A loaded KernelImage. It serves every session of its device, from any thread.
class Module {
 public:
  virtual ~Module() = default;
};

// The memory and launches of one case, used from one thread. Its memory is freed with it.
class Session {
 public:
  virtual ~Session() = default;

  // Returns the address of the first guard, a multiple of 256. Throws CannotRun without memory.
  virtual DeviceAddress allocate(const Allocation& allocation) = 0;
  virtual void write(DeviceAddress to, std::span<const std::byte> from) = 0;
  virtual void read(DeviceAddress from, std::span<std::byte> to) = 0;

  // Waits for the kernel. Throws KernelFault if it faults or hangs, or if its grid, block or shared
  // memory is past the device's limits; CannotRun if the device cannot run such code.
  virtual void launch(const Module& module, const Launch& launch) = 0;
};

// A GPU or the emulator. Safe to share between threads.
class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceInfo info() const = 0;
  virtual std::shared_ptr<const Module> load(const KernelImage& image) = 0;

  // A GPU serves one session at a time, so this may wait. The emulator runs many at once, and
  // orders each one's warps and blocks by `schedule_seed`.
  virtual std::unique_ptr<Session> open(std::uint64_t schedule_seed) = 0;
};

}  // namespace halfcheck
