#include "emulator/host/journal.hpp"

#include <algorithm>

#include "emulator/inspect/inspector.hpp"
#include "emulator/instructions/access.hpp"

namespace halfcheck::emulator {
namespace {

constexpr std::size_t page_bytes = HeapBuffer::page_bytes;
constexpr std::size_t most_idle_pages = 16384;

bool may_read_unwritten(const Access& access, const HeapBuffer& buffer) {
  return buffer.may_be_unwritten && (access.intent == Intent::read || access.uses_old_value) &&
         (access.bytes > 1 || !buffer.has_byte_stores.load(std::memory_order_relaxed));
}

}  // namespace

std::span<std::byte> Journal::Page::now() const {
  return {buffer->region.host + number * page_bytes,
          std::min(page_bytes, buffer->bytes - number * page_bytes)};
}

void Journal::begin() {
  ++number_;
  pages_.clear();
  misread_pages_.clear();
  if (copies_.size() > most_idle_pages) copies_.resize(most_idle_pages);
  read_wholly_unwritten_ = false;
}

void Journal::save(HeapBuffer& buffer, std::size_t page) {
  std::atomic<std::uint32_t>& saved_in = buffer.pages[page].saved_in;
  if (saved_in.load(std::memory_order_acquire) == number_) [[likely]]
    return;
  const std::scoped_lock lock(mutex_);
  if (saved_in == number_) return;
  if (copies_.size() == pages_.size()) copies_.emplace_back();
  Bytes& copy = copies_[pages_.size()];
  std::ranges::copy(pages_.emplace_back(Page{&buffer, page}).now(), copy.begin());
  saved_in.store(number_, std::memory_order_release);
}

void Journal::note(const Instruction& instruction, Warp& warp, const Access& access,
                   const Region& region, std::uint64_t offset, std::size_t bytes, unsigned lane) {
  HeapBuffer& buffer = *region.in_heap;
  if (may_read_unwritten(access, buffer) && count_unwritten_words(region.host + offset, bytes) != 0)
      [[unlikely]] {
    for (std::size_t at = 0; at < bytes; at += access.bytes)
      note_unwritten(instruction, warp, access, region, offset + at, lane + at / access.bytes);
  }
  if (access.intent == Intent::read) return;
  if (access.bytes == 1 && !buffer.has_byte_stores) buffer.has_byte_stores = true;
  save(buffer, offset / page_bytes);
  save(buffer, (offset + bytes - 1) / page_bytes);
}

void Journal::note_lanes(const Instruction& instruction, Warp& warp, const Access& access,
                         const Region& region, const Row<std::uint64_t>& offsets) {
  if (access.intent == Intent::read) {
    if (!may_read_unwritten(access, *region.in_heap)) return;
    bool is_unwritten = false;
    for (unsigned word = 0; word < access.bytes; word += 4) {
      for (const std::uint64_t offset : offsets) {
        is_unwritten |= *reinterpret_cast<const std::uint32_t*>(region.host + offset / 4 * 4 +
                                                                word) == unwritten_word;
      }
    }
    if (!is_unwritten) return;
  }
  for (const unsigned lane : Lanes{warp.active})
    note(instruction, warp, access, region, offsets[lane], access.bytes, lane);
}

void Journal::note_unwritten(const Instruction& instruction, Warp& warp, const Access& access,
                             const Region& region, std::uint64_t offset, unsigned lane) {
  const std::byte* const place = region.host + offset;
  const std::size_t words = count_unwritten_words(place, access.bytes);
  if (words == 0) return;
  if (4 * words >= access.bytes && !read_wholly_unwritten_) read_wholly_unwritten_ = true;
  const Block& block = warp.block();
  block.grid.inspector.note_unwritten_read(Event::of(instruction, warp, lane), Space::global);
  for (unsigned at = 0; block.tracer != nullptr && at < access.bytes; at += 2) {
    if (count_unwritten_words(place + at, 1) != 0) block.tracer->read_unwritten(place + at, lane);
  }
  std::atomic<std::uint32_t>& misread_in = region.in_heap->pages[offset / page_bytes].misread_in;
  if (misread_in == number_ || misread_in.exchange(number_) == number_) return;
  const std::scoped_lock lock(mutex_);
  misread_pages_.push_back({region.in_heap, offset / page_bytes});
}

void Journal::undo() { restore({}); }

std::vector<Journal::Bytes> Journal::outcome() const {
  std::vector<Bytes> contents(pages_.size());
  for (std::size_t i = 0; i < pages_.size(); ++i)
    std::ranges::copy(pages_[i].now(), contents[i].begin());
  return contents;
}

void Journal::restore(const std::vector<Bytes>& outcome) {
  for (std::size_t i = 0; i < pages_.size(); ++i) {
    const std::span<std::byte> page = pages_[i].now();
    std::copy_n((i < outcome.size() ? outcome[i] : copies_[i]).begin(), page.size(), page.begin());
  }
}

void Journal::refill(std::uint8_t fill) {
  for (const Page& page : misread_pages_) {
    save(*page.buffer, page.number);
    auto* const words = reinterpret_cast<std::uint32_t*>(page.now().data());
    std::replace(words, words + page.now().size() / 4, unwritten_word, fill * 0x01010101U);
  }
}

}  // namespace halfcheck::emulator
