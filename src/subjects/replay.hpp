#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "emulator/inspection.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// A case as the emulator ran it, with its values traced.
struct Replay {
  Tensors outputs;
  // Of one element of an output, or of them all.
  std::function<Provenance(std::string_view output, std::optional<std::int64_t> element)>
      provenance;
};

// A Subject that has PTX, whichever device runs it.
class Replayable {
 public:
  virtual ~Replayable() = default;

  // A command shows only by running whether its kernels are emulated.
  virtual bool can_replay() const { return true; }

  // Throws as Subject::run() does, and Unsupported after `steps` warp instructions. With 0 steps
  // it only watches all of shared memory, and finds no provenance.
  virtual Replay replay(const Problem& problem, std::uint64_t schedule_seed,
                        std::uint64_t steps) = 0;
};

}  // namespace halfcheck
