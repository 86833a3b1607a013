#include "runtime/loader/nvcc_flags.hpp"

#include <algorithm>
#include <cstdlib>

namespace halfcheck {
namespace {

using Words = std::vector<std::string>;

bool has_flag(const Words& arguments, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(arguments, [&](std::string_view word) {
    return std::ranges::count(names, word.substr(0, word.find('='))) > 0;
  });
}

// "90a" for the newest compute_90a or the like in the arguments that `arch` can run.
std::string best_virtual_arch(const Words& arguments, int arch) {
  constexpr std::string_view prefix = "compute_";
  std::pair<long, std::string> best;
  for (const std::string& word : arguments) {
    if (!word.starts_with('-') && !word.starts_with("arch=") && !word.starts_with(prefix)) continue;
    const std::size_t at = word.find(prefix);
    if (at == std::string::npos) continue;
    char* end = nullptr;
    const long number = std::strtol(&word[at + prefix.size()], &end, 10);
    const std::string suffix = *end == 'a' || *end == 'f' ? std::string(1, *end) : "";
    if (number == arch || (number < arch && suffix.empty()))
      best = std::max(best, {number, suffix});
  }
  return best.first == 0 ? "" : std::to_string(best.first) + best.second;
}

}  // namespace

std::string nvcc_flags_for_emulator(Words arguments, std::string_view appended,
                                    std::string_view arch) {
  for (std::size_t start = 0; start < appended.size();) {
    const std::size_t end = std::min(appended.find(' ', start), appended.size());
    arguments.emplace_back(appended.substr(start, end - start));
    start = end + 1;
  }
  std::string flags;
  if (!has_flag(arguments, {"-cudart", "--cudart"})) flags += " -cudart shared";
  if (!has_flag(arguments, {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}))
    flags += " -lineinfo";
  if (has_flag(arguments, {"-ptx", "--ptx", "-cubin", "--cubin", "-E", "--preprocess"}))
    return flags;
  // A plain -arch=sm_90 embeds PTX already, and so does no flag at all.
  const bool is_open_ended = std::ranges::any_of(arguments, [](std::string_view word) {
    const std::string_view value = word.substr(word.find('=') + 1);
    return value == "native" || value == "all" || value == "all-major";
  });
  std::string wanted(arch);
  if (has_flag(arguments, {"-gencode", "--generate-code"})) {
    const std::string best = best_virtual_arch(arguments, std::atoi(wanted.c_str()));  // NOLINT
    if (!best.empty()) wanted = best;
  } else if (!is_open_ended || !has_flag(arguments, {"-arch", "--gpu-architecture"})) {
    return flags;
  }
  return flags + " -gencode arch=compute_" + wanted + ",code=compute_" + wanted;
}

}  // namespace halfcheck
