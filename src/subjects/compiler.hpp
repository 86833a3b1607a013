#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "subjects/compile_cache.hpp"

namespace halfcheck {

struct Source {
  std::filesystem::path file;  // CUDA C++, or PTX.
  std::vector<std::filesystem::path> include_paths;
  std::map<std::string, std::string> defines;
  std::vector<std::string> flags;

  bool is_ptx() const;
};

// Runs nvcc through a cache. Errors in a source are InputError, in nvcc's own words.
class Compiler {
 public:
  // Takes nvcc from $HALFCHECK_NVCC, else PATH, else where it was at build time. Throws CannotRun.
  explicit Compiler(std::filesystem::path cache_folder = default_cache_folder());

  // Instantiates `entries`, such as "softmax<__half>", without changing the source. The PTX has
  // line numbers, and names its files without saying where the project or the toolkit is.
  std::string to_ptx(const Source& source, const std::set<std::string>& entries, int arch) const;

  std::string to_cubin(const Source& source, std::string_view ptx, int arch) const;

 private:
  void run(const Source& source, std::vector<std::string> arguments) const;

  std::filesystem::path cache_folder_;
  std::string nvcc_;
  std::string identity_;
};

// The mangled name of each entry, from PTX that to_ptx() made.
std::map<std::string, std::string> mangled_names(std::string_view ptx);

}  // namespace halfcheck
