#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "device/device.hpp"

namespace halfcheck::emulator {

struct SparseAllocation {
  // Gives the bytes at an offset, as they are before any launch.
  using Fill = std::function<void(std::size_t offset, std::span<std::byte> bytes)>;

  std::string name;
  std::size_t misalignment = 0;
  std::size_t bytes = 0;
  bool is_input = false;
  Fill fill;  // Zeros without one.
};

// A buffer that holds only the pages that have been touched. As blocks are left out, it also tells
// which bytes are known: those that a whole run could hold at this point too.
class SparseBuffer {
 public:
  struct Extent {
    std::size_t offset;
    std::vector<std::byte> bytes;
  };
  // Small, since a block of a grid-stride loop touches a few hundred bytes in each stride.
  static constexpr std::size_t page_bytes = 256;

  SparseBuffer(SparseAllocation allocation, DeviceAddress begin)
      : allocation_(std::move(allocation)), begin_(begin) {}

  const SparseAllocation& allocation() const { return allocation_; }
  DeviceAddress begin() const { return begin_; }
  std::size_t page_count() const { return pages_.size(); }

  // The bytes lie within one page. They stay in place until the block ends.
  std::byte* place(DeviceAddress address) { return &page_of(address).bytes[address % page_bytes]; }
  bool is_known(DeviceAddress address, unsigned bytes);
  void note_store(DeviceAddress address, unsigned bytes);

  // What an unfinished block has stored may be a step on the way.
  void end_block(bool has_finished);
  // Blocks that were left out may have stored anywhere, but not over the stores of those that ran,
  // unless they can synchronise with them.
  void end_launch(bool may_lack_stores, bool synchronises);

  // In order. Of untouched bytes that are known, only those near the two ends.
  std::vector<Extent> known_extents();

 private:
  using Bits = std::bitset<page_bytes>;
  struct Page {
    alignas(16) std::array<std::byte, page_bytes> bytes{};
    Bits known;
    Bits stored_in_launch;
    Bits stored_in_block;
  };

  Page& page_of(DeviceAddress address) {
    return last_page_ != nullptr && address / page_bytes == last_number_
               ? *last_page_
               : look_up(address / page_bytes);
  }
  Page& look_up(std::uint64_t number);

  SparseAllocation allocation_;
  DeviceAddress begin_;
  bool start_is_known_ = true;
  std::unordered_map<std::uint64_t, Page> pages_;
  std::vector<Page*> stored_in_block_;
  std::uint64_t last_number_ = 0;
  Page* last_page_ = nullptr;
};

}  // namespace halfcheck::emulator
