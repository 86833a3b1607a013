#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/assembler.hpp"
#include "toolchain/compile_cache.hpp"
#include "toolchain/tool.hpp"

namespace halfcheck {

struct Source {
  std::filesystem::path file;  // CUDA C++, or PTX.
  std::vector<std::filesystem::path> include_paths;
  std::map<std::string, std::string> defines;
  std::vector<std::string> flags;
  std::set<std::string> variables;  // Those that the manifest sets, or says to leave.

  // Also accept what needs an opt-in: sm_90a, and constexpr functions and lambdas in device code.
  bool permissive = false;

  std::vector<std::filesystem::path> further_files;  // Compiled as one text with `file`.

  std::vector<std::filesystem::path> files() const;
  bool is_ptx() const;
  bool has_file_per_entry() const { return file.filename() == "{entry}.ptx"; }
};

struct Compiled {
  std::string ptx;
  std::string library;        // In its place, from to_library().
  std::string source_digest;  // Of the flags, the source and the user's own headers.
};

// Runs nvcc through a cache. Errors in a source are InputError, in nvcc's own words; those of the
// machine or the toolchain are CannotRun.
class Compiler {
 public:
  // Takes nvcc from $HALFCHECK_NVCC, else PATH, else where it was at build time. Throws CannotRun.
  explicit Compiler(std::filesystem::path cache_folder = default_cache_folder());

  // Instantiates `entries`, such as "softmax<__half>", without changing the source. The PTX has
  // line numbers, and names its files without saying where the project or the toolkit is.
  Compiled to_ptx(const Source& source, const std::set<std::string>& entries, int arch) const;

  // A shared library with a function for each of `entries`, which are as in launcher_text.hpp. It
  // holds PTX, and machine code if asked.
  Compiled to_library(const Source& source, const std::set<std::string>& entries, int arch,
                      bool with_machine_code) const;

  // As in assembler.hpp.
  std::optional<Assembled> assemble(const Source& source, std::string_view ptx, int arch) const;

  // As the device's compiler sees it, with line markers. PyTorch's headers need not exist.
  std::string preprocess(const Source& source, int arch) const;

 private:
  struct Job;

  Compiled through_cache(const Job& job) const;
  // An archive of the code and the source's digest, which it also stores in `slot`.
  std::string compile(const Job& job, const CacheSlot& slot, bool is_keyed_by_text) const;
  ProcessResult compile_without_host_code(const Job& job, const std::vector<std::string>& arguments,
                                          const std::filesystem::path& output) const;
  void require_success(const Job& job, const ProcessResult& result,
                       std::string_view note = "") const;
  std::string preprocess(const Job& job, const std::vector<std::string>& arguments,
                         const std::filesystem::path& work) const;

  Tool nvcc_;
};

// PTX from a library of this source, with its files named as to_ptx() names them.
std::string with_portable_names(const std::string& ptx, const Source& source);

// The mangled name of each entry, from PTX that to_ptx() made.
std::map<std::string, std::string> mangled_names(std::string_view ptx);

}  // namespace halfcheck
