#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "bounds/contract.hpp"
#include "ops/op.hpp"

// The pieces of a command that runs a case again.
namespace halfcheck {

// The flags that declare this contract.
std::vector<std::string> contract_flags(const Contract& contract);
// Those, and the file that declares the op, if one does.
std::vector<std::string> judging_flags(const Op& op, const Contract& contract);

// A path that cannot be taken for a flag.
std::string path_word(const std::filesystem::path& path);

// Quoted for a POSIX shell.
std::string shell_command(std::vector<std::string> words);

}  // namespace halfcheck
