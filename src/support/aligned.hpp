#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <vector>

// Storage that starts on a cache line, so that no vector load or store straddles two.
namespace halfcheck {

inline constexpr std::size_t cache_line = 64;

template <class T, std::size_t Size>
struct alignas(cache_line) AlignedArray : std::array<T, Size> {};

template <class T>
struct LineAllocator {
  using value_type = T;

  T* allocate(std::size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t{cache_line}));
  }
  void deallocate(T* start, std::size_t) { ::operator delete(start, std::align_val_t{cache_line}); }
  friend bool operator==(LineAllocator, LineAllocator) = default;
};

using AlignedValues = std::vector<double, LineAllocator<double>>;

}  // namespace halfcheck
