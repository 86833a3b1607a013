#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/assess_periodic.hpp"

namespace halfcheck {

struct PartialOutput {
  OutputParts parts;         // Only what a whole run would have left there too.
  std::uint64_t blocks = 0;  // Of all launches.
  std::uint64_t blocks_run = 0;
  // Why more of the output is not known, if it is not just the blocks left out.
  std::string obstacle;
};

// A Subject that may be on the emulator, which can run some blocks of a case that is too large to
// hold.
class PartlyRunnable {
 public:
  virtual ~PartlyRunnable() = default;

  virtual bool is_emulated() const = 0;
  // Throws as Subject::run() does, and a KernelFault only where a whole run would fail too.
  virtual PartialOutput run_in_part(const PeriodicProblem& problem,
                                    std::uint64_t schedule_seed) = 0;
};

}  // namespace halfcheck
