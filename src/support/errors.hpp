#pragma once

#include <stdexcept>
#include <string>
#include <utility>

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
  KernelFault(std::string fault_cause, const std::string& message)
      : std::runtime_error(message), cause(std::move(fault_cause)) {}

  std::string cause;  // As reports spell it: "out_of_bounds", "misaligned", "hang", ...
};

}  // namespace halfcheck
