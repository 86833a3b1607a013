#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/process.hpp"

namespace halfcheck {

// From $HALFCHECK_NVCC or beside it, else PATH, else where nvcc was at build time.
std::optional<std::string> find_cuda_tool(const std::string& name);

// The flags, and the contents of each file that they name, as `--options-file F` and `@F` do, and
// of each that those name in turn.
std::string with_named_files(const std::vector<std::string>& flags);

// nvcc or ptxas.
class Tool {
 public:
  // Throws CannotRun if it does not run.
  Tool(std::string program, std::filesystem::path cache_folder);

  const std::filesystem::path& cache_folder() const { return cache_folder_; }
  // Changes with the program, and with all in the environment that steers it.
  const std::string& identity() const { return identity_; }

  // All that it says is in `output`. Throws CannotRun if it was killed, or ran out of disk or
  // memory.
  ProcessResult run(const std::vector<std::string>& arguments) const;

  // After a failure, tells a broken toolchain from a bad source. Throws CannotRun unless `text`, a
  // sound file with this name, compiles.
  void require_working(std::vector<std::string> arguments, const std::string& name,
                       std::string_view text) const;

  // Throws CannotRun if the tool left nothing there.
  std::string read_output(const std::filesystem::path& file) const;

 private:
  std::string version() const;

  std::string program_;
  std::filesystem::path cache_folder_;
  std::string identity_;
};

// The flags that nvcc takes from the environment.
std::vector<std::string> flags_in_environment();

void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace halfcheck
