#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace halfcheck {

using Variables = std::map<std::string, std::string>;

// That of this program, where CMake puts `cuda` and `adapters`.
std::filesystem::path program_folder();

// What to add to a command's environment, for it and its children to have the emulator as their
// GPU. Throws CannotRun if the stand-in libraries are missing.
Variables emulator_variables(int arch, const std::filesystem::path& scratch_folder);

}  // namespace halfcheck
