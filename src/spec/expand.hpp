#pragma once

#include <vector>

#include "spec/spec.hpp"

namespace halfcheck {

struct WantedCase {
  Case recipe;
  Values pinned;  // What the user set, which a subject may not change.
};

// A check's cases in one dtype: the op's standard ones, with the check's shapes and attributes.
// Throws InputError if those leave no valid case.
std::vector<WantedCase> expand(const Check& check, DType dtype);

}  // namespace halfcheck
