#pragma once

#include <filesystem>
#include <vector>

namespace halfcheck {

struct CaseSearch {
  std::vector<std::filesystem::path> files;         // Sorted.
  std::vector<std::filesystem::path> broken_links;  // Any may have led to a folder.
};

// Finds *.safetensors at any depth, through links, and in each folder once. Throws
// filesystem_error.
CaseSearch search_for_cases(const std::filesystem::path& folder);

}  // namespace halfcheck
