#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "emulator/memory.hpp"

namespace halfcheck::emulator {

// Fills fresh memory, and so marks it as unwritten wherever it is copied to, by the host too. It is
// a NaN in f32 and f64, and so is each half in f16 and bf16. GPU arithmetic makes no such NaN.
constexpr std::uint32_t unwritten_word = 0x7FF5FFA5;

struct HeapBuffer {
  static constexpr std::size_t page_bytes = 4096;

  // The last journal that saved it, and that saw an unwritten word read from it.
  struct Page {
    std::atomic<std::uint32_t> saved_in;
    std::atomic<std::uint32_t> misread_in;
  };

  Region region;  // Of no bytes, once it is freed.
  std::string name;
  std::size_t bytes = 0;
  bool is_freed = false;
  bool is_shared_with_host = false;  // The host reads it with no copy.
  bool may_be_unwritten = false;
  // Then one written byte may happen to leave its word looking unwritten.
  std::atomic<bool> has_byte_stores = false;
  std::string unwritten_copier;  // The first read whose unwritten value was stored here.
  std::vector<Page> pages;
};

// Device memory at host addresses, as a program's own code needs it. Each buffer has a slot of
// address space much larger than itself, so that a stray address still tells which buffer it
// strayed from. A freed one keeps its slot for a long while.
class Heap {
 public:
  Heap();
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

  // It holds zeros. Throws std::bad_alloc.
  HeapBuffer& allocate(std::size_t bytes, ptx::Space space, std::string name);
  // The host's own memory.
  HeapBuffer& adopt(DeviceAddress begin, std::size_t bytes, std::string name);
  void release(HeapBuffer& buffer);

  // The buffer in whose slot the address lies, or the adopted one that holds it.
  HeapBuffer* near(DeviceAddress address) const;
  std::uint64_t live_bytes() const { return live_bytes_; }

 private:
  static constexpr unsigned smallest_slot_bits = 22;
  static constexpr unsigned class_bits = 39;
  static constexpr unsigned class_count = class_bits - smallest_slot_bits;

  // Its slots are twice as large as those of the class before.
  struct SizeClass {
    std::vector<std::unique_ptr<HeapBuffer>> slots;
    std::deque<std::size_t> freed;
  };

  std::optional<std::size_t> take_slot(unsigned size_class);

  std::byte* arena_;
  std::array<SizeClass, class_count> classes_;
  std::map<DeviceAddress, HeapBuffer> adopted_;
  std::uint64_t allocations_ = 0;
  std::uint64_t live_bytes_ = 0;
};

void fill_as_unwritten(HeapBuffer& buffer);

// Among the aligned words that overlap these bytes.
std::size_t count_unwritten_words(const std::byte* first, std::size_t bytes);

}  // namespace halfcheck::emulator
