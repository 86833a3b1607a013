#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace halfcheck {

// Empty if the variable is not set.
std::string environment(const char* variable);

// $HALFCHECK_CACHE_DIR, else halfcheck under $XDG_CACHE_HOME or ~/.cache. Empty without any.
std::filesystem::path default_cache_folder();

// Tells contents apart. It is no defence against a forger.
std::string digest(std::string_view bytes);

// Changes whenever the file does. Empty for one that is absent, or so new that it could change
// again within one tick of its file system's clock.
std::string file_stamp(const std::filesystem::path& file);

// The results of one compiler command, each valid while the files that it read keep their contents,
// and nothing appears or vanishes where it looked for one.
// Results appear whole, so runs may share a cache. One that is damaged or cannot be written only
// costs time.
class CacheSlot {
 public:
  // `command` spells everything else that a result depends on. Files are known by their place
  // relative to `project`, so a copy of a project finds the same results.
  CacheSlot(const std::filesystem::path& cache_folder, std::string_view command,
            std::filesystem::path project);

  std::optional<std::string> find() const;

  // Paths are absolute, or relative to the project. Stores nothing if a file has been
  // written since this slot was made, because the compiler may have seen its older contents.
  void store(std::string_view result, const std::vector<std::filesystem::path>& files,
             const std::set<std::filesystem::path>& places_tried = {}) const;

 private:
  std::optional<std::string> read_if_current(const std::filesystem::path& entry) const;

  std::filesystem::path folder_;
  std::filesystem::path project_;
  std::filesystem::file_time_type made_ = std::filesystem::file_time_type::clock::now();
};

}  // namespace halfcheck
