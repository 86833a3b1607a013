#pragma once

#include <cstdint>
#include <span>

#include "inputs/random.hpp"

// Integers with the structure of page tables, slot mappings and ragged batches.
namespace halfcheck {

// From `least` to `most`, both included.
struct Interval {
  std::int64_t least;
  std::int64_t most;
};

// No two are equal, and the first two are the range's ends. The range must hold as many.
void draw_distinct(std::span<std::int64_t> values, Interval range, const Random& random);

// None is below the one before, and some are equal.
void draw_sorted(std::span<std::int64_t> values, Interval range, const Random& random);

// A nearly full one, the shortest and the longest come first. Half of the rest lie at the end of a
// page or a tile, or one to either side of it.
void draw_lengths(std::span<std::int64_t> values, Interval range, const Random& random);

// They add up to `total`, which the range must allow.
void draw_parts(std::span<std::int64_t> values, Interval range, std::int64_t total,
                const Random& random);

}  // namespace halfcheck
