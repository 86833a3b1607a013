#pragma once

#include <array>

#include "selftest/variant.hpp"

namespace halfcheck {

std::vector<OpVariants> dot_variants();

inline constexpr std::array variant_families = {
    dot_variants,
};

}  // namespace halfcheck
