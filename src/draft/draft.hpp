#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ops/op.hpp"
#include "toolchain/compiler.hpp"

namespace halfcheck {

struct DraftRequest {
  Source source;
  std::filesystem::path compile_commands;  // May be empty.
  const Op* op = nullptr;
  KnownOps known_ops;
  std::string entry;             // A kernel or a launcher. Empty to choose one.
  std::vector<DType> dtypes;     // Empty for all that compile.
  std::filesystem::path folder;  // Where the manifest will be.
};

struct Draft {
  std::string manifest;
  std::vector<std::string> guesses;  // A sentence each.
  std::string outcome;               // Of trying them.
};

// A manifest that calls a launcher of a CUDA source, or else launches a kernel. Throws InputError
// if it has neither that compiles.
Draft draft_manifest(const DraftRequest& request);

}  // namespace halfcheck
