#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "emulator/last_use.hpp"
#include "ptx/types.hpp"

namespace halfcheck::emulator {

// Fills whatever a kernel has not written. It is a NaN in every float format, and -1.
constexpr int poison_byte = 0xFF;

// Each buffer lies in the middle of a terabyte of its own, so that a stray address still tells
// which buffer it strayed from.
constexpr unsigned slot_bits = 40;
constexpr DeviceAddress slot_middle(std::uint64_t slot) {
  return (2 * slot + 1) << (slot_bits - 1);
}
constexpr bool same_slot(DeviceAddress a, DeviceAddress b) { return (a ^ b) >> slot_bits == 0; }

// The generic addresses of offset 0 in these spaces.
constexpr DeviceAddress shared_window = slot_middle(1);
constexpr DeviceAddress local_window = slot_middle(2);
constexpr DeviceAddress parameter_window = slot_middle(3);

constexpr DeviceAddress window_of(ptx::Space space) {
  if (space == ptx::Space::shared) return shared_window;
  return space == ptx::Space::local ? local_window : 0;
}

struct HeapBuffer;

// Bytes that a kernel may touch.
struct Region {
  DeviceAddress begin = 0;
  std::uint64_t bytes = 0;
  std::byte* host = nullptr;
  ptx::Space space = ptx::Space::generic;    // Generic where there is no buffer.
  std::atomic<LastUse>* last_use = nullptr;  // Only of a buffer that is followed.
  HeapBuffer* in_heap = nullptr;

  void note(LastUse use) const {
    // Most accesses change nothing, and then host threads can share the cache line.
    if (last_use != nullptr && last_use->load(std::memory_order_relaxed) != use) [[unlikely]]
      last_use->store(use, std::memory_order_relaxed);
  }
};

class Heap;
class SparseBuffer;

// The global, constant and parameter memory of one session.
class Memory {
 public:
  Memory();

  // Before any allocation. All buffers are then the heap's, and have no guards.
  void use_heap(Heap& heap) { heap_ = &heap; }
  DeviceAddress allocate(const Allocation& allocation, ptx::Space space);
  // Where the next buffer goes.
  DeviceAddress next_address() const { return slot_middle(slots_.size()); }
  // Its region is empty, so every access takes the slow path, and finds the buffer there.
  void add_sparse(SparseBuffer& buffer);
  // From now on, its region has a `last_use`.
  void follow(DeviceAddress buffer);
  void set_parameters(std::span<std::byte> parameters);
  // For the host, which may also touch guards. Throws CannotRun outside an allocation.
  std::byte* host_bytes(DeviceAddress address, std::size_t bytes) const;

  const Region& region_near(DeviceAddress address) const {
    const Region& region = slot_of(address).region;
    return heap_ == nullptr || &region != &slots_[0].region ? region : region_in_heap(address);
  }
  const std::string& name_near(DeviceAddress address) const;
  SparseBuffer* sparse_near(DeviceAddress address) const { return slot_of(address).sparse; }
  std::uint64_t total_bytes() const;

 private:
  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };
  struct Slot {
    Region region;
    std::string name;
    std::unique_ptr<std::byte, Free> storage;
    std::span<std::byte> with_guards;
    SparseBuffer* sparse = nullptr;
    std::unique_ptr<std::atomic<LastUse>> last_use;
  };

  const Slot& slot_of(DeviceAddress address) const {
    const std::uint64_t slot = address >> slot_bits;
    return slots_[slot < slots_.size() ? slot : 0];
  }
  const Region& region_in_heap(DeviceAddress address) const;

  Heap* heap_ = nullptr;
  std::vector<Slot> slots_;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace halfcheck::emulator
