#pragma once

#include <string>

#include "ops/declared/experiments.hpp"

namespace halfcheck {

// Runs an op's reference by a shell command that speaks the --exec protocol, and starts it when it
// is first needed. Whatever goes wrong with it is no verdict on a kernel, so it throws CannotRun.
Evaluate reference_command(const Op& op, const std::string& command);

}  // namespace halfcheck
