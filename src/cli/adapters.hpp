#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "runtime/environment.hpp"

namespace halfcheck {

// The folder of halfcheck_exec.py and torch_adapter.py. CMake links it beside the program.
inline std::filesystem::path adapters_folder() {
  return weakly_canonical(program_folder() / "adapters");
}

// Lets every command that halfcheck starts import them. The user's own folders come first.
inline void put_adapters_on_python_path() {
  const char* given = std::getenv("PYTHONPATH");
  const std::string before = given != nullptr && *given != '\0' ? std::string(given) + ":" : "";
  setenv("PYTHONPATH", (before + adapters_folder().string()).c_str(), /*replace=*/1);
}

}  // namespace halfcheck
