#pragma once

#include <array>

#include "selftest/variant.hpp"

namespace halfcheck {

std::vector<OpVariants> dot_variants();
std::vector<OpVariants> unary_variants();
std::vector<OpVariants> binary_variants();
std::vector<OpVariants> range_variants();
std::vector<OpVariants> reduction_variants();

inline constexpr std::array variant_families = {
    dot_variants, unary_variants, binary_variants, range_variants, reduction_variants,
};

}  // namespace halfcheck
