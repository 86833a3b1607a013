#pragma once

#include <optional>

#include "ops/case.hpp"

namespace halfcheck {

// A Subject that can run on a GPU.
class Timeable {
 public:
  virtual ~Timeable() = default;

  // The GPU's time for a case that run() has taken; nothing on the emulator. Throws as run() does.
  virtual std::optional<double> seconds(const Problem& problem) = 0;
};

}  // namespace halfcheck
