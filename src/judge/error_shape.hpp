#pragma once

#include <optional>
#include <span>

#include "bounds/estimate.hpp"
#include "judge/judgement.hpp"

// What the errors of many outputs have in common, right ones and wrong ones alike.
namespace halfcheck {

struct Sample {
  Estimate expected;
  double got;
};

// So few elements, each a step or so off, may point to a cause by chance.
inline constexpr std::int64_t fewest_telling = 8;

// Whether the store truncates: nearly every inexact output is chopped, or noisy ones lie half a
// step low wherever they are in their binade.
std::optional<Finding> find_truncation(std::span<const Sample> samples, const FloatFormat& format);

// Whether most outputs are a power of two below their reference, where a sum stops growing.
bool have_stalled(std::span<const Sample> samples, const FloatFormat& format);

// Whether the errors are like those of many roundings: small beside the outputs, spread over them,
// and not what one wrong factor gives.
bool look_like_rounding(std::span<const Sample> samples, const FloatFormat& format);

// The RMS error over the RMS reference.
double relative_rms(std::span<const Sample> samples);

// How many bits the values had before their last rounding, at least. A value that lies very near
// the midpoint of two outputs is rounded rightly only if its error is smaller still.
int bits_before_rounding(std::span<const Sample> samples, const FloatFormat& format);

}  // namespace halfcheck
