#include "emulator/partial/sparse_buffer.hpp"

#include <algorithm>

namespace halfcheck::emulator {

bool SparseBuffer::is_known(DeviceAddress address, unsigned bytes) {
  const Bits& known = page_of(address).known;
  for (unsigned i = 0; i < bytes; ++i) {
    if (!known[address % page_bytes + i]) return false;
  }
  return true;
}

void SparseBuffer::note_store(DeviceAddress address, unsigned bytes) {
  Page& page = page_of(address);
  if (page.stored_in_block.none()) stored_in_block_.push_back(&page);
  for (std::size_t at = address % page_bytes; bytes-- > 0; ++at)
    page.known[at] = page.stored_in_block[at] = true;
}

void SparseBuffer::end_block(bool has_finished) {
  for (Page* page : stored_in_block_) {
    page->stored_in_launch |= page->stored_in_block;
    if (!has_finished) page->known &= ~page->stored_in_block;
    page->stored_in_block.reset();
  }
  stored_in_block_.clear();
  constexpr std::size_t most_input_pages_kept = 1 << 16;
  if (!allocation_.is_input || pages_.size() <= most_input_pages_kept) return;
  pages_.clear();
  last_page_ = nullptr;
}

void SparseBuffer::end_launch(bool may_lack_stores, bool synchronises) {
  if (allocation_.is_input) return;
  start_is_known_ &= !may_lack_stores;
  for (auto& [number, page] : pages_) {
    if (may_lack_stores) page.known &= synchronises ? Bits() : page.stored_in_launch;
    page.stored_in_launch.reset();
  }
}

std::vector<SparseBuffer::Extent> SparseBuffer::known_extents() {
  constexpr std::size_t near_an_end = 1 << 21;
  const DeviceAddress end = begin_ + allocation_.bytes;
  for (std::size_t i = 0; start_is_known_ && i < std::min(near_an_end, allocation_.bytes);
       i += page_bytes) {
    page_of(begin_ + i);
    page_of(end - 1 - i);
  }
  std::vector<std::uint64_t> numbers;
  numbers.reserve(pages_.size());
  for (const auto& [number, page] : pages_) numbers.push_back(number);
  std::ranges::sort(numbers);

  std::vector<Extent> extents;
  for (const std::uint64_t number : numbers) {
    const Page& page = pages_.at(number);
    for (DeviceAddress at = std::max(number * page_bytes, begin_);
         at < std::min((number + 1) * page_bytes, end); ++at) {
      if (!page.known[at % page_bytes]) continue;
      if (extents.empty() || extents.back().offset + extents.back().bytes.size() != at - begin_)
        extents.push_back({at - begin_, {}});
      extents.back().bytes.push_back(page.bytes[at % page_bytes]);
    }
  }
  return extents;
}

SparseBuffer::Page& SparseBuffer::look_up(std::uint64_t number) {
  const auto [found, is_new] = pages_.try_emplace(number);
  Page& page = found->second;
  if (is_new && start_is_known_) page.known.set();
  if (is_new && allocation_.fill) {
    const DeviceAddress first = std::max(number * page_bytes, begin_);
    const DeviceAddress end = std::min((number + 1) * page_bytes, begin_ + allocation_.bytes);
    allocation_.fill(first - begin_,
                     std::span(page.bytes).subspan(first % page_bytes, end - first));
  }
  last_number_ = number;
  last_page_ = &page;
  return page;
}

}  // namespace halfcheck::emulator
