// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
#pragma once

#include <cstdint>

__device__ inline uint4 philox(uint4 counter, uint64_t seed) {
  uint2 key = {static_cast<unsigned>(seed), static_cast<unsigned>(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
    const uint64_t low = 0xD2511F53ULL * counter.x;
    const uint64_t high = 0xCD9E8D57ULL * counter.z;
    counter = {static_cast<unsigned>(high >> 32) ^ counter.y ^ key.x, static_cast<unsigned>(high),
               static_cast<unsigned>(low >> 32) ^ counter.w ^ key.y, static_cast<unsigned>(low)};
    key = {key.x + 0x9E3779B9, key.y + 0xBB67AE85};
  }
  return counter;
}

// Exactly uniform below `limit`, by Lemire's multiply and reject. Each pair of `stream` and `draw`
// gives an independent number.
__device__ inline unsigned random_below(unsigned limit, uint64_t seed, uint64_t stream,
                                        unsigned draw) {
  uint4 counter = {draw, 0, static_cast<unsigned>(stream), static_cast<unsigned>(stream >> 32)};
  for (;; ++counter.y) {
    const uint64_t product = static_cast<uint64_t>(philox(counter, seed).x) * limit;
    if (static_cast<unsigned>(product) >= -limit % limit) return product >> 32;
  }
}
