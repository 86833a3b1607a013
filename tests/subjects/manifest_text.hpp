#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "manifest/manifest.hpp"

namespace halfcheck {

// Top-level keys, each with its value in JSON. An empty value removes the key.
using JsonKeys = std::map<std::string, std::string>;

// A sound manifest for sigmoid, with some keys changed.
inline std::string manifest_text(JsonKeys keys) {
  keys.merge(JsonKeys{{"op", R"("sigmoid")"},
                      {"dtypes", R"(["f16", "bf16"])"},
                      {"source", R"("k.cu")"},
                      {"entry", R"("k<{T}>")"},
                      {"grid", "[1]"},
                      {"block", "[32]"},
                      {"args", R"(["out"])"}});
  std::string text;
  for (const auto& [key, value] : keys) {
    if (!value.empty()) text += fmt::format(R"({} "{}": {})", text.empty() ? '{' : ',', key, value);
  }
  return text + "}";
}

// `files` holds the text of any imports.
inline std::vector<Manifest> manifests_with(const JsonKeys& keys, JsonKeys files = {}) {
  files["k.json"] = manifest_text(keys);
  return read_manifests("k.json", [&](const std::filesystem::path& path) {
    return JsonInput::parse(files.at(path.lexically_normal()), path);
  });
}

inline Manifest manifest_with(const JsonKeys& keys) { return manifests_with(keys).front(); }

inline void write_text(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path) << text;
}

}  // namespace halfcheck
