#pragma once

#include <vector>

#include "formats/dtype.hpp"
#include "inputs/random.hpp"

namespace halfcheck {

// A finite value, moved into the type's range. NaN and infinity stay as they are.
double within(double value, DType dtype);

// A value in [1, 2) whose last fraction bit is set, so that any narrower format changes it.
double full_significand(const Draw& draw, const FloatFormat& format);

// The value `steps` codes further from zero. It stops at zero and at the largest value.
double neighbour(double value, int steps, const FloatFormat& format);

// Both signs of zero, the ends of the subnormal and normal ranges, one and its neighbours, and the
// infinities and NaN that the format has.
std::vector<double> special_values(const FloatFormat& format);

// Every code in turn. A format of over 16 bits gets every top half, with a random bottom half.
std::uint32_t code_at(std::int64_t index, const Draw& draw, const FloatFormat& format);
std::int64_t code_count(const FloatFormat& format);

// Halfway from a code's value to the next one out, which for the largest value is the threshold of
// overflow.
double midpoint_above(std::uint32_t code, const FloatFormat& format);

// A power of two between the format's smallest normal value and its largest one, `headroom` binades
// short of the top. Formats with f32's range keep 24 binades from each end, where f32 itself fails.
double any_scale(const Draw& draw, const FloatFormat& format, int headroom);

}  // namespace halfcheck
