#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ops/op.hpp"
#include "toolchain/compiler.hpp"

namespace halfcheck {

struct DraftRequest {
  Source source;
  const Op* op = nullptr;
  std::string entry;             // Empty to choose one.
  std::vector<DType> dtypes;     // Empty for all that compile.
  std::filesystem::path folder;  // Where the manifest will be.
};

struct Draft {
  std::string manifest;
  std::vector<std::string> guesses;  // A sentence each.
};

// A manifest for one kernel of a CUDA source. Throws InputError if it has none that compiles.
Draft draft_manifest(const DraftRequest& request);

}  // namespace halfcheck
