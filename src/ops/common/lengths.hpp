#pragma once

#include <array>
#include <cstdint>
#include <vector>

// Kernels choose a path by a length's size, and again by which vectors and blocks divide it.
namespace halfcheck {

// Inside each octave up to 65,536, with the widths that models commonly have.
inline constexpr auto octave_lengths = std::to_array<std::int64_t>(
    {3,   6,    12,   24,   48,   96,   128,  192,  256,   384,   512,
     768, 1024, 1536, 2048, 3072, 4096, 5120, 8192, 12288, 32000, 50257});

// Odd multiples of 2, 4, 8 and so on to 128, which with the others come short, past 1,024 and past
// 4,096. Those of 2, 4 and 8 also come past 8,192.
inline constexpr auto residue_lengths = std::to_array<std::int64_t>(
    {10,   40,   62,   100,  258,  268,  280,  304,  352,  448,  1030, 1036, 1048, 1072,
     1120, 1216, 1408, 4098, 4100, 4120, 4144, 4192, 4288, 4480, 8198, 8204, 8216});

inline constexpr std::int64_t any_length = 65536;

// Both kinds.
inline std::vector<std::int64_t> swept_lengths(std::int64_t longest = any_length) {
  std::vector<std::int64_t> lengths(octave_lengths.begin(), octave_lengths.end());
  lengths.insert(lengths.end(), residue_lengths.begin(), residue_lengths.end());
  std::erase_if(lengths, [=](std::int64_t length) { return length > longest; });
  return lengths;
}

}  // namespace halfcheck
