#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <span>
#include <vector>

#include "emulator/host/heap.hpp"
#include "emulator/warp.hpp"

namespace halfcheck::emulator {

struct Access;

// What the heap held before a launch stored to it, page by page, so that the launch can run again.
// It also notes the launch's reads of unwritten words.
class Journal {
 public:
  using Bytes = std::array<std::byte, HeapBuffer::page_bytes>;

  struct Page {
    HeapBuffer* buffer;
    std::size_t number;

    std::span<std::byte> now() const;
  };

  // Forgets the last launch.
  void begin();

  // Before the bytes move, from any thread. A coalesced access counts as lane 0's.
  void note(const Instruction& instruction, Warp& warp, const Access& access, const Region& region,
            std::uint64_t offset, std::size_t bytes, unsigned lane);
  void note_lanes(const Instruction& instruction, Warp& warp, const Access& access,
                  const Region& region, const Row<std::uint64_t>& offsets);

  // The pages that were stored to, or refilled, since begin(). Later ones are added at the end.
  const std::vector<Page>& pages() const { return pages_; }
  const Bytes& before(std::size_t page) const { return copies_[page]; }
  void undo();

  // What the launch has left in the pages.
  std::vector<Bytes> outcome() const;
  void restore(const std::vector<Bytes>& outcome);

  // Whether some thread's load held nothing but unwritten words, unlike one of a struct's padding.
  bool read_wholly_unwritten() const { return read_wholly_unwritten_; }
  // Replaces the unwritten words of each page from which one was read.
  void refill(std::uint8_t fill);
  bool was_refilled(const Page& page) const {
    return page.buffer->pages[page.number].misread_in == number_;
  }

 private:
  void save(HeapBuffer& buffer, std::size_t page);
  void note_unwritten(const Instruction& instruction, Warp& warp, const Access& access,
                      const Region& region, std::uint64_t offset, unsigned lane);

  std::uint32_t number_ = 0;
  std::mutex mutex_;
  std::vector<Page> pages_;
  std::deque<Bytes> copies_;  // Kept between launches, which spares page faults.
  std::vector<Page> misread_pages_;
  std::atomic<bool> read_wholly_unwritten_ = false;
};

}  // namespace halfcheck::emulator
