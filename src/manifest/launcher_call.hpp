#pragma once

#include <string>

#include "manifest/manifest_terms.hpp"
#include "manifest/scope.hpp"

// A manifest's `call`: C++ that calls the source's own launcher.
namespace halfcheck {

// The code becomes the `entry`, and the manifest's names that it uses become the `arguments`.
// `manifest` must have its tensors, scratch and definitions by now.
KernelCall read_launcher_call(const JsonInput& code, const Manifest& manifest, TermReader& terms);

// What goes before the code, to make an entry as launcher_text.hpp describes it.
std::string launcher_parameters(const KernelCall& call, const Scope& scope);

}  // namespace halfcheck
