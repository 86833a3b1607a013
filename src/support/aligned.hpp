#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <span>
#include <vector>

// Storage that starts on a cache line, so that no vector load or store straddles two.
namespace halfcheck {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t huge_page = 2 << 20;

// Faulting in a large block 4 KiB at a time takes longer than filling it.
void prefer_huge_pages(std::span<std::byte> bytes);

template <class T, std::size_t Size>
struct alignas(cache_line) AlignedArray : std::array<T, Size> {};

template <class T>
struct LineAllocator {
  using value_type = T;

  static std::align_val_t alignment(std::size_t count) {
    return std::align_val_t{count * sizeof(T) < huge_page ? cache_line : huge_page};
  }
  T* allocate(std::size_t count) {
    T* const start = static_cast<T*>(::operator new(count * sizeof(T), alignment(count)));
    prefer_huge_pages(std::as_writable_bytes(std::span(start, count)));
    return start;
  }
  void deallocate(T* start, std::size_t count) { ::operator delete(start, alignment(count)); }
  friend bool operator==(LineAllocator, LineAllocator) = default;
};

using AlignedValues = std::vector<double, LineAllocator<double>>;

}  // namespace halfcheck
