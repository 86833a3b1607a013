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

  bool is_ptx() const;
  bool has_file_per_entry() const { return file.filename() == "{entry}.ptx"; }
};

struct Compiled {
  std::string ptx;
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

  // As in assembler.hpp.
  std::optional<Assembled> assemble(const Source& source, std::string_view ptx, int arch) const;

  // As the device's compiler sees it, with line markers. PyTorch's headers need not exist.
  std::string preprocess(const Source& source, int arch) const;

 private:
  // An archive of the PTX and the source's digest, which it also stores in `slot`.
  std::string compile(const Source& source, const std::set<std::string>& entries, int arch,
                      const CacheSlot& slot, bool is_keyed_by_text) const;
  void require_success(const Source& source, int arch, const ProcessResult& result,
                       std::string_view note = "") const;
  std::string preprocess(const Source& source, int arch, const std::vector<std::string>& arguments,
                         const std::filesystem::path& work) const;

  Tool nvcc_;
};

// The mangled name of each entry, from PTX that to_ptx() made.
std::map<std::string, std::string> mangled_names(std::string_view ptx);

}  // namespace halfcheck
