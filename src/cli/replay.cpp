#include "cli/replay.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.hpp"

namespace halfcheck {

std::vector<std::string> contract_flags(const Contract& contract) {
  std::vector<std::string> words;
  if (const auto declared = contract.declarations(); !declared.empty()) {
    words = {"--contract", join(declared, ",")};
  }
  const auto add = [&](const char* flag, const std::optional<double>& limit) {
    if (limit) words.insert(words.end(), {flag, fmt::format("{}", *limit)});
  };
  add("--max-ulp", contract.tolerance.max_ulp);
  add("--rtol", contract.tolerance.rtol);
  add("--atol", contract.tolerance.atol);
  return words;
}

std::vector<std::string> judging_flags(const Op& op, const Contract& contract) {
  if (op.declared_in.empty()) return contract_flags(contract);
  return joined({"--ops", path_word(op.declared_in)}, contract_flags(contract));
}

std::string path_word(const std::filesystem::path& path) {
  return (path.string().starts_with('-') ? "./" : "") + path.string();
}

std::string shell_command(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

}  // namespace halfcheck
