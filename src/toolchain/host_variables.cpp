#include "toolchain/host_variables.hpp"

#include <fmt/format.h>

#include <vector>

#include "ptx/outline.hpp"
#include "support/errors.hpp"
#include "support/symbols.hpp"
#include "support/text.hpp"
#include "toolchain/cuda_text.hpp"

namespace halfcheck {
namespace {

using cuda_text::Tokens;
using Names = std::set<std::string, std::less<>>;

// By their names in the source. Those with a '$' are the compiler's own, such as strings.
Names variables_used(const Source& source, std::string_view ptx,
                     const std::set<std::string>& entries) {
  std::vector<std::string> symbols;
  for (const auto& [entry, symbol] : mangled_names(ptx)) {
    if (entries.contains(entry)) symbols.push_back(symbol);
  }
  Names used;
  for (const std::string& name :
       ptx::variables_used(ptx::Index(source.file, std::string(ptx)), symbols)) {
    if (name.find('$') == std::string::npos) used.insert(source_name(name));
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
  Names unset = variables_used(source, ptx, entries);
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
