#pragma once

#include "selftest/variant.hpp"

// Sets of variants that many ops share, for VariantList::add().
namespace halfcheck {

// Sound: each order of adding, and split sums.
std::vector<Tweak> sound_sums();
// Sound: the intrinsics at their documented limits.
std::vector<Tweak> sound_intrinsics();

// Narrow accumulators and partial sums, overflow, lost and doubled terms, special values.
std::vector<Tweak> sum_faults();
// Narrow, overflowing and underflowing products, and narrowed operands.
std::vector<Tweak> product_faults();
// Wrong rounding, flushing and saturation, for an op that computes its results.
std::vector<Tweak> store_faults();
// Elements left unwritten, for an output with many.
std::vector<Tweak> unwritten_faults();
// The same, for an output of rows whose count and width each pass 65,535 in some case.
std::vector<Tweak> unwritten_row_faults();

// One fault of each kind that add_essential_sum_cases() exposes, to cross with an attribute.
std::vector<Tweak> essential_sum_faults();
// Those that can appear at any length, to cross with length_bands().
std::vector<Tweak> any_length_sum_faults();

// A tail whose load is clamped and then multiplied by zero: of the terms, and of their factors.
std::vector<Tweak> clamped_tail_faults();

// Conditions for the paths that a kernel takes only where `is_large` holds, with and without whole
// vectors along `length`.
std::vector<std::string> aligned_and_ragged(const std::string& is_large, const std::string& length);
// The same for over two waves of wide rows.
std::vector<std::string> large_rows(const std::string& rows = "rows",
                                    const std::string& cols = "cols");
// One fault of each kind that the large cases of a sum expose.
std::vector<Tweak> large_sum_faults();
// A persistent kernel with no loop over its rows.
std::vector<Tweak> two_wave_faults();

// Conditions on a length: short, three longer ranges, ragged and round.
std::vector<std::string> length_bands(const std::string& length);

// For f16 and bf16, each on one path alone: a lost term at odd multiples of 2, 4, 8 and 32, short
// and long, and narrow partial sums inside each octave.
std::vector<Tweak> length_faults(const std::string& length, int longest_in_f16 = 65536);
// The same for a dimension that is not summed, whose last elements are left unwritten.
std::vector<Tweak> width_faults(const std::string& width);

// The tweaks with, or without, these names.
std::vector<Tweak> only(const std::vector<Tweak>& tweaks, const std::vector<std::string>& names);
std::vector<Tweak> without(std::vector<Tweak> tweaks, const std::vector<std::string>& names);

}  // namespace halfcheck
