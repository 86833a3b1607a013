#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// The C++ that goes around a user's source, to make a library whose launchers halfcheck can call.
// A launcher's entry is a line of parameters and then the code that uses them:
// "(float* x, long n)\nscale(x, n, stream)".
namespace halfcheck {

// All generated names start so.
inline constexpr std::string_view generated_prefix = "halfcheck_";

// Goes before the source, out of reach of its macros.
std::string_view launcher_prelude();
// Goes after it. Each entry gets a LauncherFunction.
std::string launcher_functions(const std::set<std::string>& entries);
std::string launcher_symbol(std::string_view entry);

// For nvcc. They keep only the host code that the entries reach, so `main` needs no libraries.
std::vector<std::string> launcher_link_flags();

}  // namespace halfcheck
