#include "emulator/host/heap.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "emulator/program.hpp"
#include "support/errors.hpp"

namespace halfcheck::emulator {
namespace {

constexpr std::size_t quarantined_slots = 16384;  // Each keeps a page of the host's page tables.
constexpr std::size_t alignment = 512;            // As CUDA's allocators give in practice.
constexpr std::size_t huge_page_bytes = 2 << 20;

void describe(HeapBuffer& buffer, std::byte* host, std::size_t bytes, ptx::Space space,
              std::string name) {
  buffer.region = {reinterpret_cast<DeviceAddress>(host), bytes, host, space, nullptr, &buffer};
  buffer.name = std::move(name);
  buffer.bytes = bytes;
  buffer.pages = std::vector<HeapBuffer::Page>(bytes / HeapBuffer::page_bytes + 1);
}

void advise(std::byte* first, std::size_t bytes, int advice) {
  const std::size_t before = reinterpret_cast<std::uintptr_t>(first) % HeapBuffer::page_bytes;
  madvise(first - before, before + bytes, advice);
}

}  // namespace

Heap::Heap() {
  constexpr std::size_t bytes = std::size_t{class_count} << class_bits;
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw CannotRun(fmt::format(
        "cannot reserve {} GiB of address space for device memory: {}. Lift `ulimit -v`, and do "
        "not set vm.overcommit_memory to 2",
        bytes >> 30, std::strerror(errno)));
  }
  arena_ = static_cast<std::byte*>(start);
  madvise(start, bytes, MADV_DONTDUMP);
  // Only buffers of two huge pages or more are worth them.
  const std::size_t small = std::size_t{std::bit_width(8 * huge_page_bytes) - smallest_slot_bits}
                            << class_bits;
  madvise(start, small, MADV_NOHUGEPAGE);
  madvise(arena_ + small, bytes - small, MADV_HUGEPAGE);
}

Heap::~Heap() { munmap(arena_, std::size_t{class_count} << class_bits); }

std::optional<std::size_t> Heap::take_slot(unsigned size_class) {
  auto& [slots, freed] = classes_[size_class];
  const bool is_full = slots.size() == std::size_t{1} << (class_count - size_class);
  if (freed.size() > quarantined_slots || (is_full && !freed.empty())) {
    const std::size_t oldest = freed.front();
    freed.pop_front();
    return oldest;
  }
  if (is_full) return std::nullopt;
  slots.emplace_back();
  return slots.size() - 1;
}

HeapBuffer& Heap::allocate(std::size_t bytes, ptx::Space space, std::string name) {
  // A buffer takes at most a quarter of its slot.
  const unsigned needed = std::max<unsigned>(std::bit_width(bytes) + 2, smallest_slot_bits);
  for (unsigned bits = needed; bits < class_bits; ++bits) {
    const unsigned size_class = bits - smallest_slot_bits;
    const std::optional<std::size_t> slot = take_slot(size_class);
    if (!slot) continue;
    // Uneven distances, or a stride of a power of two could lead exactly into another buffer.
    const std::size_t quarter = std::size_t{1} << (bits - 2);
    const std::size_t shift = (++allocations_ * 0x9E3779B97F4A7C15 >> 20) % quarter;
    std::byte* const host = arena_ + (std::size_t{size_class} << class_bits) + (*slot << bits) +
                            quarter + shift / alignment * alignment;
    HeapBuffer& buffer = *(classes_[size_class].slots[*slot] = std::make_unique<HeapBuffer>());
    describe(buffer, host, bytes, space, std::move(name));
    live_bytes_ += bytes;
    return buffer;
  }
  throw std::bad_alloc();
}

HeapBuffer& Heap::adopt(DeviceAddress begin, std::size_t bytes, std::string name) {
  HeapBuffer& buffer = adopted_[begin];
  describe(buffer, std::bit_cast<std::byte*>(begin), bytes, ptx::Space::global, std::move(name));
  buffer.is_shared_with_host = true;
  return buffer;
}

void Heap::release(HeapBuffer& buffer) {
  if (adopted_.erase(DeviceAddress{buffer.region.begin}) != 0) return;
  advise(buffer.region.host, buffer.bytes, MADV_DONTNEED);
  buffer.region.bytes = 0;
  buffer.is_freed = true;
  buffer.pages = std::vector<HeapBuffer::Page>();
  live_bytes_ -= buffer.bytes;
  const std::size_t offset = buffer.region.host - arena_;
  const std::size_t size_class = offset >> class_bits;
  classes_[size_class].freed.push_back((offset - (size_class << class_bits)) >>
                                       (smallest_slot_bits + size_class));
}

HeapBuffer* Heap::near(DeviceAddress address) const {
  const std::uint64_t offset = address - reinterpret_cast<DeviceAddress>(arena_);
  if (const std::uint64_t size_class = offset >> class_bits; size_class < class_count) {
    const auto& slots = classes_[size_class].slots;
    const std::uint64_t slot =
        (offset - (size_class << class_bits)) >> (smallest_slot_bits + size_class);
    return slot < slots.size() ? slots[slot].get() : nullptr;
  }
  const auto after = adopted_.upper_bound(address);
  if (after == adopted_.begin()) return nullptr;
  const Region& region = std::prev(after)->second.region;
  return address - region.begin < region.bytes ? region.in_heap : nullptr;
}

void fill_as_unwritten(HeapBuffer& buffer) {
  // A last word that is not whole never equals the mark.
  std::fill_n(reinterpret_cast<std::uint32_t*>(buffer.region.host), buffer.bytes / 4,
              unwritten_word);
  std::fill_n(buffer.region.host + buffer.bytes / 4 * 4, buffer.bytes % 4, std::byte{poison_byte});
  buffer.may_be_unwritten = true;
}

std::size_t count_unwritten_words(const std::byte* first, std::size_t bytes) {
  const std::size_t before = reinterpret_cast<std::uintptr_t>(first) % 4;
  const auto* const words = reinterpret_cast<const std::uint32_t*>(first - before);
  const std::size_t count = (before + bytes + 3) / 4;
  std::size_t found = 0;
#pragma omp simd reduction(+ : found)
  for (std::size_t i = 0; i < count; ++i) found += words[i] == unwritten_word ? 1 : 0;
  return found;
}

}  // namespace halfcheck::emulator
