#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "formats/dtype.hpp"

namespace halfcheck {

// Each positive value of a format, the midpoint above it, and that midpoint's f64 neighbours. A
// format of over 16 bits gets each top half, with its lowest, highest and a random bottom half.
inline std::vector<double> probe_points(const FloatFormat& format) {
  const int low_bits = std::max(format.bits() - 16, 0);
  const std::uint32_t low_mask = (1U << low_bits) - 1;
  std::mt19937 random(1);
  std::vector<double> points = {0x1p-1074, 0x1p-300, 0x1p300, 2 * format.max(), INFINITY};
  for (std::uint32_t top = 0; top <= format.max_code() >> low_bits; ++top) {
    for (const std::uint32_t low :
         {0U, low_mask, static_cast<std::uint32_t>(random()) & low_mask}) {
      const double value = format.magnitude(top << low_bits | low);
      const double midpoint = (value + format.magnitude((top << low_bits | low) + 1)) / 2;
      points.insert(points.end(), {value, midpoint, std::nextafter(midpoint, 0),
                                   std::nextafter(midpoint, INFINITY)});
      if (low_bits == 0) break;
    }
  }
  return points;
}

}  // namespace halfcheck
