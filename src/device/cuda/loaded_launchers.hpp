#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "device/cuda/shared_library.hpp"

namespace halfcheck {

struct CallOutcome {
  int launch_error;                // The cudaError_t of the first launch that failed, or 0.
  std::array<char, 1020> refusal;  // "returned false", or empty.
};

// What a LauncherLibrary exports. It takes the address of each argument.
using LauncherFunction = const CallOutcome*(void** arguments);

// A LauncherLibrary in this process, which is a worker or a helper and never halfcheck itself.
class LoadedLaunchers {
 public:
  // Throws CannotRun.
  LoadedLaunchers(const std::string& name, std::string_view bytes);

  // The strings are the function's name, and then the bytes of each argument.
  CallOutcome call(std::span<const std::string> strings) const;

 private:
  SharedLibrary library_;
};

}  // namespace halfcheck
