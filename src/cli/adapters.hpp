#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

namespace halfcheck {

// The folder of halfcheck_exec.py and torch_adapter.py. CMake links it beside the program.
inline std::filesystem::path adapters_folder() {
  std::error_code no_proc;  // A check of a kernel needs no adapter.
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  return weakly_canonical((no_proc ? "/" : program.parent_path()) / "adapters");
}

// Lets every command that halfcheck starts import them. The user's own folders come first.
inline void put_adapters_on_python_path() {
  const char* given = std::getenv("PYTHONPATH");
  const std::string before = given != nullptr && *given != '\0' ? std::string(given) + ":" : "";
  setenv("PYTHONPATH", (before + adapters_folder().string()).c_str(), /*replace=*/1);
}

}  // namespace halfcheck
