#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

#include "support/errors.hpp"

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

// A function's, without its return type and parameters. A library's template arguments can fill
// pages, and are then left out.
std::string spelled_name(const std::string& symbol);

// The same fault, with a kernel's name in place of its symbol.
KernelFault with_name(const KernelFault& fault, const std::string& symbol, const std::string& name);

}  // namespace halfcheck
