#include "toolchain/bindings.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "toolchain/cuda_text.hpp"

namespace halfcheck {
namespace {

using cuda_text::Declaration;
using cuda_text::Tokens;

constexpr auto headers =
    std::to_array<std::string_view>({"torch/", "ATen/", "c10/", "pybind11/", "Python.h"});
constexpr auto macros = std::to_array<std::string_view>({"TORCH_", "AT_", "C10_", "PYBIND11_"});
constexpr auto namespaces =
    std::to_array<std::string_view>({"torch", "at", "c10", "py", "pybind11"});

bool starts_with_any(std::string_view text, Tokens starts) {
  return std::ranges::any_of(starts,
                             [&](std::string_view start) { return text.starts_with(start); });
}

bool uses_pytorch(Tokens tokens, const std::set<std::string_view>& dropped) {
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    const bool names_scope = tokens[i + 1] == "::" || (i > 0 && tokens[i - 1] == "namespace");
    if ((names_scope && cuda_text::holds(namespaces, tokens[i])) ||
        starts_with_any(tokens[i], macros) || dropped.contains(tokens[i])) {
      return true;
    }
  }
  return false;
}

std::string_view name_given_by(const Declaration& declaration) {
  const Tokens tokens = declaration.tokens;
  if (tokens.size() > 1 && tokens[0] == "using" && tokens[1] == "namespace") return "Tensor";
  std::size_t after = declaration.parameters_at();
  if (after == tokens.size()) {
    for (const char* mark : {"=", "{", ":", ";"})
      after = std::min(after, cuda_text::find(tokens, mark));
  }
  return after > 0 && cuda_text::is_name(tokens[after - 1]) ? tokens[after - 1] : "";
}

// A host function's body, with its braces. Device code may depend on what a constexpr function
// returns, or on the type of what an auto function does.
Tokens needless_body(const Declaration& declaration) {
  const Tokens tokens = declaration.tokens;
  const std::size_t parameters = declaration.parameters_at();
  if (parameters == tokens.size() || tokens.back() != "}") return {};
  for (const char* word : {"constexpr", "consteval", "auto"}) {
    if (cuda_text::holds(tokens.first(parameters), word)) return {};
  }
  return tokens.subspan(cuda_text::find(tokens, "{", cuda_text::closer(tokens, parameters)));
}

}  // namespace

std::optional<std::string> missing_binding_header(std::string_view log) {
  constexpr std::string_view mark = "fatal error: ";
  const std::size_t at = log.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  log.remove_prefix(at + mark.size());
  if (log.starts_with('\'')) log.remove_prefix(1);  // Clang quotes the name.
  const std::string header(log.substr(0, log.find_first_of(":'\n")));
  const bool stays_in_folder = header.find("..") == std::string::npos;
  return starts_with_any(header, headers) && stays_in_folder ? std::optional(header) : std::nullopt;
}

std::vector<std::string> binding_folders_as_system(
    const std::vector<std::filesystem::path>& folders) {
  std::vector<std::string> flags;
  for (const std::filesystem::path& folder : folders) {
    std::error_code unreadable;
    const auto is_there = [&](std::string_view header) {
      return exists(folder / header, unreadable);
    };
    if (std::ranges::any_of(headers, is_there))
      flags.insert(flags.end(), {"-isystem", absolute(folder)});
  }
  return flags;
}

std::string without_host_code(std::string_view preprocessed) {
  std::string kept(preprocessed);
  const auto blank = [&](Tokens tokens) {
    if (tokens.empty()) return;
    for (const std::string_view token : tokens) {
      const auto start = kept.begin() + (token.data() - preprocessed.data());
      std::replace_if(start, start + std::ssize(token), [](char c) { return c != '\n'; }, ' ');
    }
    // A loop's pragma must not outlive its loop.
    const std::size_t end = tokens.back().data() - preprocessed.data();
    for (std::size_t at = tokens.front().data() - preprocessed.data();
         (at = kept.find("\n#pragma", at)) < end; ++at) {
      const std::size_t length = kept.find('\n', at + 1) - at - 1;
      kept.replace(at + 1, length, length, ' ');
    }
  };
  const std::vector<std::string_view> tokens = cuda_text::own_tokens(preprocessed);
  std::set<std::string_view> dropped;
  for (const Declaration& declaration : cuda_text::declarations(tokens)) {
    if (declaration.has_attribute("global") || declaration.has_attribute("device")) continue;
    if (uses_pytorch(declaration.tokens, dropped)) {
      dropped.insert(name_given_by(declaration));
      blank(declaration.tokens);
    } else if (const Tokens body = needless_body(declaration); !body.empty()) {
      blank(body);
      kept[body.front().data() - preprocessed.data()] = '{';
      kept[body.back().data() - preprocessed.data()] = '}';
    }
  }
  return kept;
}

}  // namespace halfcheck
