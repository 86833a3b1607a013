#pragma once

#include <stdexcept>
#include <string>

#include "support/cause.hpp"

namespace halfcheck {

// A bad flag, spec, manifest or tensor file. Exit 2.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The machine, or halfcheck itself, cannot do what was asked. Never a verdict. Exit 3.
struct CannotRun : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The subject does not take this case, which becomes a skip.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The subject answered with an error. That fails the case, unless the case must be refused.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The subject crashed, hung or touched memory that is not its own. That fails the case.
struct KernelFault : std::runtime_error {
  KernelFault(Cause why, const std::string& message, bool message_names_line = false)
      : std::runtime_error(message), cause(why), names_line(message_names_line) {}

  Cause cause;
  bool names_line;  // The message says where in the kernel's source it happened.
};

}  // namespace halfcheck
