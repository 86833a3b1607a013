#pragma once

#include "cli/commands.hpp"

namespace halfcheck {

struct LaunchOptions {
  std::filesystem::path manifest;
  std::filesystem::path in;
  std::filesystem::path out;
};

// `flags` give the op, the dtype and the attributes where the file does not, and the seed.
Exit launch_command(const LaunchOptions& options, const Selection& flags,
                    const DeviceOptions& device);

struct InitOptions {
  std::filesystem::path source;
  std::string entry;
  std::vector<std::filesystem::path> include_paths;
  std::vector<std::string> defines;  // NAME or NAME=VALUE.
  std::filesystem::path compile_commands;
  std::filesystem::path out;
};

// `flags` give the op, and any dtypes.
Exit init_command(const InitOptions& options, const Selection& flags);

}  // namespace halfcheck
