#pragma once

#include <filesystem>

#include "support/json_input.hpp"
#include "toolchain/compiler.hpp"

namespace halfcheck {

// Puts the flags that a build gives the source before the source's own, less those that choose the
// outputs, the architectures or the runtime. Throws InputError if the build has none of its files.
void take_build_flags(const std::filesystem::path& compile_commands, Source& source);
// The same, for a file in `folder` that has been read.
void take_build_flags(const JsonInput& commands, const std::filesystem::path& folder,
                      Source& source);

}  // namespace halfcheck
