#include "cli/case_search.hpp"

#include <algorithm>
#include <set>

#include "support/text.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

bool is_named_as_case(const fs::path& path) {
  const bool is_macos_sidecar = path.filename().string().starts_with("._");
  return lowercase(path.extension().string()) == ".safetensors" && !is_macos_sidecar;
}

}  // namespace

// A file's path is its case's id, so a folder goes by the first of its paths with the fewest links.
CaseSearch search_for_cases(const fs::path& folder) {
  CaseSearch found;
  std::set<fs::path> visited;
  std::set<std::pair<int, fs::path>> waiting = {{0, folder}};
  while (!waiting.empty()) {
    const auto [links, next] = waiting.extract(waiting.begin()).value();
    if (!visited.insert(canonical(next)).second) continue;
    for (const fs::directory_entry& entry : fs::directory_iterator(next)) {
      std::error_code unreachable;
      if (entry.is_directory(unreachable)) {
        waiting.emplace(links + (entry.is_symlink() ? 1 : 0), entry.path());
      } else if (is_named_as_case(entry.path())) {
        found.files.push_back(entry.path());
      } else if (unreachable) {
        found.broken_links.push_back(entry.path());
      }
    }
  }
  std::ranges::sort(found.files);
  return found;
}

}  // namespace halfcheck
