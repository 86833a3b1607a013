#pragma once

#include <cstdint>

namespace halfcheck {

struct Dim3 {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;
};

}  // namespace halfcheck
