#pragma once

#include <filesystem>

#include "results/results.hpp"

namespace halfcheck {

inline constexpr std::size_t largest_report = 256 << 20;

// The inverse of json_report(). Throws InputError for a file that is damaged, contradicts itself,
// or comes from a later format.
Report read_report(const std::filesystem::path& path);

}  // namespace halfcheck
