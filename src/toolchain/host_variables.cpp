#include "toolchain/host_variables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <vector>

#include "support/errors.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"
#include "toolchain/cuda_text.hpp"

namespace halfcheck {
namespace {

using cuda_text::Tokens;
using Names = std::set<std::string, std::less<>>;

// nvcc starts each function and variable on a line of its own, and indents a function's body.
Names variables_used(std::string_view ptx, const std::set<std::string>& entries) {
  std::map<std::string_view, std::set<std::string_view>> mentions;
  std::set<std::string_view> variables;
  std::string_view function;
  for (std::string_view rest = ptx; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const std::vector<std::string_view> words =
        cuda_text::own_tokens(line.substr(0, line.find('=')));
    const auto last_name = std::ranges::find_if(words.rbegin(), words.rend(), cuda_text::is_name);
    if (last_name == words.rend()) continue;
    if (!line.starts_with('.')) {
      mentions[function].insert(words.begin(), words.end());
    } else if (cuda_text::holds(words, "entry") || cuda_text::holds(words, "func")) {
      function = *last_name;
    } else if (cuda_text::holds(words, "global") || cuda_text::holds(words, "const")) {
      if (line.find('$') == std::string_view::npos) variables.insert(*last_name);
    }
  }

  const std::map<std::string, std::string> symbols = mangled_names(ptx);
  std::vector<std::string_view> pending;
  for (const auto& [entry, symbol] : symbols) {
    if (entries.contains(entry)) pending.emplace_back(symbol);
  }
  Names used;
  while (!pending.empty()) {
    const std::string_view name = pending.back();
    pending.pop_back();
    if (variables.contains(name)) used.insert(source_name(std::string(name)));
    if (const auto visited = mentions.extract(name)) {
      pending.insert(pending.end(), visited.mapped().begin(), visited.mapped().end());
    }
  }
  return used;
}

// What the host copies to or takes the address of, and what only the host could give a value.
Names filled_by_host(std::string_view preprocessed) {
  const std::vector<std::string_view> tokens = cuda_text::own_tokens(preprocessed);
  Names names;
  const auto add = [&](Tokens some) {
    for (const std::string_view token : some) names.emplace(token);
  };
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    const bool copies = tokens[i].starts_with("cudaMemcpyToSymbol");
    if (!copies && tokens[i] != "cudaGetSymbolAddress") continue;
    const std::vector<Tokens> arguments = cuda_text::items(cuda_text::inside(tokens, i + 1));
    if (arguments.size() > 1) add(arguments[copies ? 0 : 1]);
  }
  for (const cuda_text::Declaration& declaration : cuda_text::declarations(tokens)) {
    if (!declaration.has_attribute("constant") && !declaration.has_attribute("managed")) continue;
    for (const Tokens declarator : cuda_text::items(declaration.tokens)) {
      if (!cuda_text::holds(declarator, "=") && !cuda_text::holds(declarator, "{")) add(declarator);
    }
  }
  return names;
}

}  // namespace

std::string variable_setter(const std::string& name, bool copies) {
  return fmt::format("halfcheck_{0}<decltype({1}), &{1}>", copies ? "copy" : "set", name);
}

bool is_variable_setter(std::string_view entry) {
  return entry.starts_with("halfcheck_set<") || entry.starts_with("halfcheck_copy<");
}

void require_variables_set(const Compiler& compiler, Source source, std::string_view ptx,
                           const std::set<std::string>& entries, int arch) {
  Names unset = variables_used(ptx, entries);
  for (const std::string& name : source.variables) unset.erase(unqualified(name));
  if (unset.empty()) return;
  source.variables.clear();  // So that constants are still marked as such.
  const Names filled = filled_by_host(compiler.preprocess(source, arch));
  for (const std::string& name : unset) {
    if (!filled.contains(name)) continue;
    throw InputError(fmt::format(
        R"({0}: the kernel uses '{1}', which host code fills, and host code does not run here. )"
        R"(Set it in the manifest, as in "variables": {{"{1}": "f32:1"}}, or give false to leave it as it is)",
        source.file.string(), name));
  }
}

}  // namespace halfcheck
