#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "support/text.hpp"

namespace halfcheck {

struct Architecture {
  int number;                          // 90 for sm_90.
  std::size_t shared_bytes_per_block;  // With the opt-in for more than 48 KiB.
  unsigned multiprocessors;            // Of its largest common GPU.
  unsigned warps_per_multiprocessor;
  bool has_builtin_code;  // Otherwise it runs that of an earlier architecture, if there is one.
};

// Those that --arch takes and the emulator has, oldest first.
inline constexpr auto architectures = std::to_array<Architecture>({
    {75, 64 << 10, 72, 32, false},
    {80, 163 << 10, 108, 64, true},
    {86, 99 << 10, 84, 48, false},
    {89, 99 << 10, 142, 48, true},
    {90, 227 << 10, 132, 64, true},
    {100, 227 << 10, 148, 64, true},
    {120, 99 << 10, 188, 48, false},
});

inline constexpr Dim3 largest_grid{0x7FFFFFFF, 65535, 65535};  // On all of them.

// "sm_75" and so on, in the table's order.
inline std::vector<std::string> architecture_names() {
  std::vector<std::string> names;
  names.reserve(architectures.size());
  for (const Architecture& each : architectures)
    names.push_back("sm_" + std::to_string(each.number));
  return names;
}

// Throws InputError for an unknown one.
inline const Architecture& architecture_numbered(int number) {
  return architectures.at(
      index_among("architecture", "sm_" + std::to_string(number), architecture_names()));
}

}  // namespace halfcheck
