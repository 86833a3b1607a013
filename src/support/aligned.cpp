#include "support/aligned.hpp"

#include <sys/mman.h>

#include <memory>

namespace halfcheck {

void prefer_huge_pages(std::span<std::byte> bytes) {
  void* start = bytes.data();
  std::size_t size = bytes.size();
  if (std::align(huge_page, huge_page, start, size) == nullptr) return;
  madvise(start, size / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace halfcheck
