#include "emulator/memory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/host/heap.hpp"
#include "emulator/partial/sparse_buffer.hpp"
#include "support/errors.hpp"

namespace halfcheck::emulator {
namespace {

constexpr std::size_t parameter_slot = parameter_window >> slot_bits;
constexpr std::size_t host_alignment = 64;
constexpr std::uint64_t largest_part = 1ULL << (slot_bits - 3);

}  // namespace

Memory::Memory() : slots_(parameter_slot + 1) {
  slots_[shared_window >> slot_bits].name = "shared memory";
  slots_[local_window >> slot_bits].name = "local memory";
  slots_[parameter_slot].name = "the kernel's parameters";
}

DeviceAddress Memory::allocate(const Allocation& allocation, ptx::Space space) {
  if (heap_ != nullptr)
    return heap_->allocate(allocation.bytes, space, "'" + allocation.name + "'").region.begin;
  const std::size_t bytes = allocation.guard_before + allocation.bytes + allocation.guard_after;
  std::size_t padded = bytes + host_alignment;
  Slot slot{.name = fmt::format("'{}'", allocation.name)};
  if (std::max({allocation.guard_before, allocation.bytes, allocation.guard_after}) <=
      largest_part) {
    // calloc leaves a large buffer's pages untouched until they are used.
    slot.storage.reset(static_cast<std::byte*>(std::calloc(padded, 1)));
  }
  if (!slot.storage) {
    throw CannotRun(fmt::format("out of memory: {} needs {} bytes", slot.name, allocation.bytes));
  }
  void* start = slot.storage.get();
  slot.with_guards = {static_cast<std::byte*>(std::align(host_alignment, bytes, start, padded)),
                      bytes};
  const DeviceAddress address = next_address();
  slot.region = {address + allocation.guard_before, allocation.bytes,
                 slot.with_guards.data() + allocation.guard_before, space};
  slots_.push_back(std::move(slot));
  total_bytes_ += allocation.bytes;
  return address;
}

void Memory::add_sparse(SparseBuffer& buffer) {
  const SparseAllocation& allocation = buffer.allocation();
  if (allocation.bytes > largest_part)
    throw CannotRun(
        fmt::format("out of addresses: '{}' needs {} bytes", allocation.name, allocation.bytes));
  slots_.push_back({.region = {.begin = buffer.begin(), .space = ptx::Space::global},
                    .name = fmt::format("'{}'", allocation.name),
                    .sparse = &buffer});
}

void Memory::follow(DeviceAddress buffer) {
  Slot& slot = slots_.at(buffer >> slot_bits);
  slot.last_use = std::make_unique<std::atomic<LastUse>>(LastUse::none);
  slot.region.last_use = slot.last_use.get();
}

void Memory::set_parameters(std::span<std::byte> parameters) {
  slots_[parameter_slot].region = {parameter_window, parameters.size(), parameters.data(),
                                   ptx::Space::param};
}

const Region& Memory::region_in_heap(DeviceAddress address) const {
  const HeapBuffer* const buffer = heap_->near(address);
  return buffer != nullptr ? buffer->region : slots_[0].region;
}

const std::string& Memory::name_near(DeviceAddress address) const {
  const HeapBuffer* const buffer = region_near(address).in_heap;
  return buffer != nullptr ? buffer->name : slot_of(address).name;
}

std::uint64_t Memory::total_bytes() const {
  return heap_ != nullptr ? heap_->live_bytes() : total_bytes_;
}

std::byte* Memory::host_bytes(DeviceAddress address, std::size_t bytes) const {
  std::span<std::byte> whole = slot_of(address).with_guards;
  std::uint64_t offset = address - slot_middle(address >> slot_bits);
  if (const Region& region = region_near(address); region.in_heap != nullptr) {
    whole = {region.host, region.bytes};
    offset = address - region.begin;
  }
  if (offset > whole.size() || bytes > whole.size() - offset) {
    throw CannotRun(
        fmt::format("a copy of {} bytes at {:#x} is outside every allocation", bytes, address));
  }
  return whole.data() + offset;
}

}  // namespace halfcheck::emulator
