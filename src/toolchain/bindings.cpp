#include "toolchain/bindings.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "toolchain/launcher_text.hpp"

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

using Names = std::set<std::string_view>;

bool uses_any(Tokens tokens, const Names& names) {
  return std::ranges::any_of(tokens, [&](std::string_view token) { return names.contains(token); });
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

bool is_generated(const Declaration& declaration) {
  return declaration.scope.starts_with(generated_prefix) ||
         (declaration.parameters_at() < declaration.tokens.size() &&
          name_given_by(declaration).starts_with(generated_prefix));
}

bool is_device_code(const Declaration& declaration) {
  return declaration.has_attribute("global") || declaration.has_attribute("device");
}

// By name alone, so with every overload. Whatever keeps its body anyway may call others.
Names reached_by_launchers(const std::vector<Declaration>& declarations) {
  std::vector<const Declaration*> waiting;
  waiting.reserve(declarations.size());
  for (const Declaration& each : declarations) waiting.push_back(&each);
  Names reached;
  const auto is_launcher = [](auto& each) { return is_generated(each) && !is_device_code(each); };
  if (std::ranges::none_of(declarations, is_launcher)) return reached;
  const auto take = [&](const Declaration* each) {
    const std::string_view name = name_given_by(*each);
    const bool is_prototype = each->parameters_at() < each->tokens.size() && !name.empty() &&
                              !cuda_text::holds(each->tokens, "{");
    const bool is_operator =
        cuda_text::holds(each->tokens.first(each->parameters_at()), "operator");
    if (!is_generated(*each) && !reached.contains(name) && !name.empty() && !is_operator &&
        (is_prototype || !needless_body(*each).empty()))
      return false;
    reached.insert(name);
    reached.insert(each->tokens.begin(), each->tokens.end());
    return true;
  };
  while (std::erase_if(waiting, take) > 0) {
  }
  return reached;
}

}  // namespace

bool uses_pytorch(Tokens declaration) {
  const Tokens tokens = declaration;
  for (std::size_t i = 0; i + 1 < tokens.size(); ++i) {
    const bool names_scope = tokens[i + 1] == "::" || (i > 0 && tokens[i - 1] == "namespace");
    const bool has_stand_in = i + 4 < tokens.size() && tokens[i + 4] == "getCurrentCUDAStream";
    if ((names_scope && !has_stand_in && cuda_text::holds(namespaces, tokens[i])) ||
        starts_with_any(tokens[i], macros)) {
      return true;
    }
  }
  return false;
}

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
  Names dropped;
  std::vector<Declaration> left;
  for (const Declaration& declaration : cuda_text::declarations(tokens)) {
    if (!is_device_code(declaration) && !is_generated(declaration) &&
        (uses_pytorch(declaration.tokens) || uses_any(declaration.tokens, dropped))) {
      dropped.insert(name_given_by(declaration));
      blank(declaration.tokens);
    } else {
      left.push_back(declaration);
    }
  }
  const Names reached = reached_by_launchers(left);
  for (const Declaration& declaration : left) {
    const Tokens body = needless_body(declaration);
    if (body.empty() || is_device_code(declaration) || reached.contains(name_given_by(declaration)))
      continue;
    blank(body);
    kept[body.front().data() - preprocessed.data()] = '{';
    kept[body.back().data() - preprocessed.data()] = '}';
  }
  return kept;
}

}  // namespace halfcheck
