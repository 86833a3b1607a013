#pragma once

#include <filesystem>

#include "support/process.hpp"

namespace halfcheck {

// That of this program, where CMake puts `cuda` and `adapters`.
std::filesystem::path program_folder();

// What to add to a command's environment, for it and its children to have the emulator as their
// GPU. Throws CannotRun if the stand-in libraries are missing.
Variables emulator_variables(int arch, const std::filesystem::path& scratch_folder);

}  // namespace halfcheck
