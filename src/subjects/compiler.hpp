#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "subjects/compile_cache.hpp"
#include "support/process.hpp"

namespace halfcheck {

struct Source {
  std::filesystem::path file;  // CUDA C++, or PTX.
  std::vector<std::filesystem::path> include_paths;
  std::map<std::string, std::string> defines;
  std::vector<std::string> flags;
  std::set<std::string> variables;  // Those that the manifest sets, or says to leave.

  // Also accept what needs an opt-in: sm_90a, and constexpr functions and lambdas in device code.
  bool permissive = false;

  bool is_ptx() const;
  bool has_file_per_entry() const { return file.filename() == "{entry}.ptx"; }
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

  // As the device's compiler sees it, with line markers. PyTorch's headers need not exist.
  std::string preprocess(const Source& source, int arch) const;

 private:
  ProcessResult attempt(const std::vector<std::string>& arguments) const;
  std::string preprocess(const Source& source, const std::vector<std::string>& arguments,
                         const std::filesystem::path& work) const;

  std::filesystem::path cache_folder_;
  std::string nvcc_;
  std::string identity_;
};

// The mangled name of each entry, from PTX that to_ptx() made.
std::map<std::string, std::string> mangled_names(std::string_view ptx);

}  // namespace halfcheck
