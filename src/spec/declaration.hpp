#pragma once

#include <filesystem>

#include "ops/op.hpp"
#include "support/json_input.hpp"

// Ops that a user declares, as docs/own-ops.md describes.
namespace halfcheck {

// Adds each op in the list under `root`'s key "ops" to `known`. A file that comes a second
// time changes nothing. Throws InputError.
void declare_ops(const JsonInput& root, const std::filesystem::path& file, KnownOps& known);

}  // namespace halfcheck
