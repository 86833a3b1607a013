#pragma once

#include "diagnose/accumulator_probe.hpp"

// Probes for an output with a normaliser: a sum whose terms cannot cancel, as in a norm or a
// softmax. There the last rounding hides most bits of the sum.
namespace halfcheck {

// At one case's row length and attributes. A narrow sum shows in that wrong outputs change when the
// rows are shuffled, which those of a wrong formula or of a second rounding do not.
Probed probe_rows(const Anatomy& like, Subject& subject, std::uint64_t seed);

// From many short rows: a narrow width as above, or else a lower limit.
std::optional<Accumulator> measure_short_rows(const Anatomy& like, Subject& subject,
                                              std::uint64_t seed);

}  // namespace halfcheck
