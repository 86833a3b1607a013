#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

namespace halfcheck {

// Null unless `symbol` is a mangled C++ name.
inline std::optional<std::string> demangled(const std::string& symbol) {
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!plain || !symbol.starts_with("_Z")) return std::nullopt;
  return plain.get();
}

inline std::string unqualified(const std::string& name) { return name.substr(name.rfind(':') + 1); }

// A variable's name as it was declared.
inline std::string source_name(const std::string& symbol) {
  return unqualified(demangled(symbol).value_or(symbol));
}

}  // namespace halfcheck
