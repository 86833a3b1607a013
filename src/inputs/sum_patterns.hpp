#pragma once

#include <span>
#include <string_view>

#include "formats/float_format.hpp"
#include "inputs/random.hpp"

namespace halfcheck {

// One term of one sum.
struct SumSite {
  std::int64_t position;
  std::int64_t length;
  std::int64_t lane;  // Which sum.
  const FloatFormat& format;
  const Random& values;                // Differs between the tensors of a case.
  const Random& layout;                // The same for all of them.
  BufferedRandom* buffered = nullptr;  // The stream of `values`.
};

// Terms that expose one kind of fault in a sum. They keep that power when multiplied by the factors
// of any lane, so one pattern serves plain sums, weighted sums and matrix products.
struct SumPattern {
  std::string_view name;
  double (*term)(const SumSite&);
  double (*factor)(const SumSite&);
};

std::span<const SumPattern> sum_patterns();

// The pattern "probe" marks places with these, for a probe to put its own terms in.
inline constexpr double probe_first = 3;
inline constexpr double probe_small = 0.375;
inline constexpr double probe_last = -3;

}  // namespace halfcheck
