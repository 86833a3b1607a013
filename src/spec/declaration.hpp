#pragma once

#include <filesystem>

#include "support/json_input.hpp"

// Ops that a user declares, as docs/own-ops.md describes.
namespace halfcheck {

// Makes each op in the list under `root`'s key "ops" known to find_op(). A file that comes a second
// time changes nothing. Throws InputError.
void declare_ops(const JsonInput& root, const std::filesystem::path& file);

}  // namespace halfcheck
