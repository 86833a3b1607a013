#pragma once

#include <optional>
#include <string>

#include "manifest/manifest.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// Why the manifest does not take the case as it is, if it does not.
std::optional<std::string> obstacle(const Manifest& manifest, const Case& recipe, int arch);

// The case itself if the manifest takes it, else the nearest valid one that a bounded search finds.
// Throws Unsupported, with the reason, if it finds none.
Case nearest_case(const Manifest& manifest, const Case& wanted, int arch);

}  // namespace halfcheck
