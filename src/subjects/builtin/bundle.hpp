#pragma once

#include <string>
#include <vector>

#include "device/architectures.hpp"

// The archive of built-in kernels, which halfcheck_bundle writes and the program embeds. Paths are
// relative to kernels/.
namespace halfcheck::bundle {

// Those that it is compiled for, oldest first.
inline std::vector<int> targets() {
  std::vector<int> numbers;
  for (const Architecture& each : architectures) {
    if (each.has_builtin_code) numbers.push_back(each.number);
  }
  return numbers;
}

// Holds the path of the op's manifest.
inline std::string op_record(const std::string& op) { return "op " + op; }

inline std::string json_record(const std::string& path) { return "json " + path; }

// `kind` is "ptx" or "cubin". An architecture without PTX of its own shares the one before.
inline std::string code_record(const std::string& kind, const std::string& manifest, int arch) {
  return kind + " " + manifest + " " + std::to_string(arch);
}

}  // namespace halfcheck::bundle
