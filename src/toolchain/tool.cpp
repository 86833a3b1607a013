#include "toolchain/tool.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "toolchain/compile_cache.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_output = 1 << 30;
constexpr std::chrono::minutes time_limit(30);
constexpr auto none = std::string::npos;

std::optional<std::string> find_program(const std::string& name,
                                        const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    std::string program = fs::path(folder) / name;
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

// An upgrade changes this, and another machine with the same packages does not.
std::string place_and_size(const fs::path& file) {
  std::error_code absent;
  return fmt::format("{} {}\n", fs::canonical(file, absent).string(), fs::file_size(file, absent));
}

// Every piece of some flags that could be a path, with and without spaces in it.
std::set<std::string> possible_paths(const std::string& flags) {
  std::set<std::string> pieces;
  for (const std::string_view separators : {",=@\"'\r\n", ",=@\"'\r\n \t"}) {
    std::string text = flags;
    std::ranges::replace_if(text, [&](char c) { return separators.find(c) != none; }, ',');
    for (std::string& piece : split(text, ',')) pieces.insert(std::move(piece));
  }
  return pieces;
}

// A tool gives its reason last, if it gives one.
[[noreturn]] void give_up(const std::string& program, std::string_view what,
                          const ProcessResult& result) {
  constexpr std::ptrdiff_t most_lines = 5;
  std::vector<std::string> lines = split(result.output, '\n');
  std::erase(lines, "");
  lines.erase(lines.begin(), lines.end() - std::min(most_lines, std::ssize(lines)));
  lines.insert(lines.begin(),
               fmt::format("{} {}, and ended with status {}", program, what, result.status));
  throw CannotRun(join(lines, "\n"));
}

bool blames_machine(const ProcessResult& result) {
  if (result.status > 128 && result.status < 128 + NSIG) return true;
  // A line that starts with a space quotes the source.
  const auto says = [&](std::string_view words) {
    for (std::size_t at = 0; (at = result.output.find(words, at)) != none; ++at) {
      if (result.output[result.output.rfind('\n', at) + 1] != ' ') return true;
    }
    return false;
  };
  return says("died due to signal") || says("signal terminated program") || says("out of memory") ||
         std::ranges::any_of(std::array{ENOSPC, EDQUOT, EFBIG, ENOMEM},
                             [&](int error) { return says(std::strerror(error)); });
}

}  // namespace

std::optional<std::string> find_cuda_tool(const std::string& name) {
  const fs::path chosen = environment("HALFCHECK_NVCC");
  if (name == "nvcc" && !chosen.empty()) return chosen.string();
  std::vector<std::string> folders = split(environment("PATH"), ':');
  folders.insert(chosen.empty() ? folders.end() : folders.begin(),
                 (chosen.empty() ? fs::path(HALFCHECK_BUILD_NVCC) : chosen).parent_path());
  return find_program(name, folders);
}

std::string with_named_files(const std::vector<std::string>& flags) {
  constexpr std::size_t largest_options_file = 1 << 20;
  std::vector<std::string> pending = flags;
  std::set<fs::path> seen;
  std::string text;
  while (!pending.empty()) {
    const std::string words = std::move(pending.back());
    pending.pop_back();
    text += words + '\n';
    for (const std::string& path : possible_paths(words)) {
      std::error_code absent;
      if (!fs::is_regular_file(path, absent) || access(path.c_str(), R_OK) != 0) continue;
      if (!seen.insert(fs::canonical(path, absent)).second) continue;
      if (fs::file_size(path, absent) > largest_options_file) {
        text += place_and_size(path);
        continue;
      }
      std::string contents = read_text_file(path, largest_options_file);
      pending.push_back(contents.find('\0') == none ? std::move(contents) : digest(contents));
    }
  }
  return text;
}

std::vector<std::string> flags_in_environment() {
  std::vector<std::string> flags;
  // After nvcc's own come those that nvcc.profile adds to, and then the host preprocessor's.
  for (const char* variable : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "INCLUDES",
                               "SYSTEM_INCLUDES", "CUDAFE_FLAGS", "PTXAS_FLAGS", "CPATH",
                               "CPLUS_INCLUDE_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH"}) {
    if (const std::string value = environment(variable); !value.empty())
      flags.push_back(fmt::format("{}={}", variable, value));
  }
  return flags;
}

Tool::Tool(std::string program, fs::path cache_folder)
    : program_(std::move(program)), cache_folder_(std::move(cache_folder)) {
  identity_ = "format 2\n" + version();
  if (const auto host_compiler = find_program("gcc", split(environment("PATH"), ':')))
    identity_ += place_and_size(*host_compiler);
  identity_ += with_named_files(flags_in_environment());
  if (const std::string profile = program_ + ".profile"; access(profile.c_str(), R_OK) == 0)
    identity_ += read_text_file(profile, largest_output);
}

ProcessResult Tool::run(const std::vector<std::string>& arguments) const {
  // Untranslated, since we read what it says; and on standard output, which is never cut short.
  std::vector<std::string> command = {"/bin/sh", "-c", R"(LANGUAGE=C exec "$@" 2>&1)", "sh",
                                      program_};
  command.insert(command.end(), arguments.begin(), arguments.end());
  ProcessResult result = run_process(command, time_limit);
  if (result.status != 0 && blames_machine(result)) give_up(program_, "could not finish", result);
  return result;
}

void Tool::require_working(std::vector<std::string> arguments, const std::string& name,
                           std::string_view text) const {
  const TemporaryFolder work;
  write_file(work.path() / name, text);
  arguments.insert(arguments.end(), {"-o", work.path() / "output", work.path() / name});
  const ProcessResult result = run(arguments);
  if (result.status != 0) give_up(program_, "cannot compile even an empty kernel", result);
}

std::string Tool::read_output(const fs::path& file) const {
  std::error_code absent;
  if (fs::file_size(file, absent) == 0 || absent) {
    throw CannotRun(
        fmt::format("{} reported success, but did not write {}", program_, file.string()));
  }
  return read_text_file(file, largest_output);
}

// Asking takes longer than a small launch, so the answer is kept while the program's file is the
// same.
std::string Tool::version() const {
  const std::string stamp = file_stamp(program_);
  const CacheSlot slot(
      stamp.empty() || cache_folder_.empty() ? fs::path() : cache_folder_ / "versions",
      "with contents " + stamp + environment("CUDA_HOME") + environment("PATH"), {});
  if (std::optional<std::string> cached = slot.find()) return *std::move(cached);
  ProcessResult result = run({"--version"});
  if (result.status != 0) give_up(program_, "does not run", result);
  // A script that stands in for nvcc may add flags.
  if (access(program_.c_str(), R_OK) == 0)
    result.output += digest(read_text_file(program_, largest_output));
  slot.store(result.output, {});
  return result.output;
}

void write_file(const fs::path& path, std::string_view text) {
  OutputFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace halfcheck
