#pragma once

#include <cstdint>

#include "results/results.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

enum class Traced : std::uint8_t {
  first_failures,  // One of each cause, if that takes no more than a second or so.
  failures,
  all,
};

// What a row of results was run with.
struct RowRun {
  Subject* subject;
  Contract contract;
  std::uint64_t seed;
  std::vector<const Case*> cases;
};

// Replays a row's cases on the emulator, if the subject has PTX. A case's `trace` then says what
// lies behind its worst element, or for a pass, names its longest narrow chain. Such a chain also
// explains a failure whose cause was unknown.
void trace_row(const RowRun& run, Traced traced, OpResult& row);

}  // namespace halfcheck
