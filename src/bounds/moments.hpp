#pragma once

#include "bounds/row_chunks.hpp"
#include "bounds/sum.hpp"

// The bounds of a row's mean and variance, in two passes or by Welford's updates.
namespace halfcheck {

struct MeanAndVariance {
  Estimate mean;
  Estimate variance;  // Divided by n.
};

MeanAndVariance mean_and_variance(const RowChunks& x, const SumRules& rules);

enum class Norm : std::uint8_t { layer, rms };

struct Moments {
  Estimate mean;   // Exactly 0 for rms_norm.
  Estimate scale;  // 1 / sqrt(variance + eps)
};

Moments row_moments(Norm norm, const RowChunks& x, double eps, const SumRules& rules);

}  // namespace halfcheck
