#include "toolchain/compile_cache.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <map>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "toolchain/archive.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_file = 1 << 30;
constexpr std::string_view file_prefix = "file ";
constexpr std::string_view folder_prefix = "folder ";
constexpr std::string_view stamp_prefix = "stamp ";

// For a folder's listing: one letter for a file, a folder or nothing.
char kind_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return '-';
  return S_ISDIR(status.st_mode) ? 'd' : 'f';
}

bool holds_same_names(const fs::path& folder, std::string_view listing) {
  while (!listing.empty()) {
    const std::string_view line = listing.substr(0, listing.find('\n'));
    if (line.empty() || kind_of(folder / line.substr(1)) != line[0]) return false;
    listing.remove_prefix(std::min(line.size() + 1, listing.size()));
  }
  return true;
}

}  // namespace

std::string digest(std::string_view bytes) {
  return fmt::format("{:016x}-{:x}", std::hash<std::string_view>()(bytes), bytes.size());
}

std::string environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

fs::path default_cache_folder() {
  for (const auto& [variable, tail] : {std::pair{"HALFCHECK_CACHE_DIR", ""},
                                       {"XDG_CACHE_HOME", "halfcheck"},
                                       {"HOME", ".cache/halfcheck"}}) {
    if (const fs::path base = environment(variable); !base.empty()) return base / tail;
  }
  return {};
}

std::string file_stamp(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0 || status.st_ctime + 2 >= std::time(nullptr)) return "";
  return fmt::format("{} {} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtime, status.st_ctime, status.st_ctim.tv_nsec);
}

CacheSlot::CacheSlot(const fs::path& cache_folder, std::string_view command, fs::path project)
    : folder_(cache_folder.empty() ? fs::path() : cache_folder / digest(command)),
      project_(std::move(project)) {}

std::optional<std::string> CacheSlot::find() const {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, absent)) {
    if (auto result = read_if_current(entry.path())) return result;
  }
  return std::nullopt;
}

void CacheSlot::store(std::string_view result, const std::vector<fs::path>& files,
                      const std::set<fs::path>& places_tried) const try {
  if (folder_.empty()) return;
  std::string entry;
  for (const fs::path& file : files) {
    append_record(entry, std::string(stamp_prefix) + file.string(), file_stamp(project_ / file));
    append_record(entry, std::string(file_prefix) + file.string(),
                  digest(read_text_file(project_ / file, largest_file)));
    if (fs::last_write_time(project_ / file) > made_) return;
  }
  std::map<fs::path, std::string> listings;
  for (const fs::path& place : places_tried) {
    const fs::path folder = place.parent_path();
    if (!listings.contains(folder))
      append_record(entry, std::string(stamp_prefix) + folder.string(),
                    file_stamp(project_ / folder));
    const char kind = kind_of(project_ / place);
    if (kind == 'f' && fs::last_write_time(project_ / place) > made_) return;
    listings[folder] += kind + place.filename().string() + '\n';
  }
  for (const auto& [folder, listing] : listings)
    append_record(entry, std::string(folder_prefix) + folder.string(), listing);
  fs::create_directories(folder_);
  OutputFile output(folder_ / digest(entry));
  append_record(entry, "digest", digest(result));
  append_record(entry, "result", result);
  output.write(entry);
  output.commit();
} catch (const std::runtime_error&) {
  return;  // The next run compiles again.
}

std::optional<std::string> CacheSlot::read_if_current(const fs::path& entry) const try {
  const std::string bytes = read_text_file(entry, largest_file);
  Archive records = read_archive(bytes);
  if (records["digest"] != digest(records["result"])) return std::nullopt;
  for (const auto& [name, expected] : records) {
    const bool is_folder = name.starts_with(folder_prefix);
    if (!is_folder && !name.starts_with(file_prefix)) continue;
    const std::string spelling(name.substr(name.find(' ') + 1));
    const fs::path file = project_ / spelling;
    const auto stamp = records.find(std::string(stamp_prefix) + spelling);
    if (stamp != records.end() && !stamp->second.empty() && stamp->second == file_stamp(file)) {
      continue;
    }
    if (is_folder ? !holds_same_names(file, expected)
                  : digest(read_text_file(file, largest_file)) != expected)
      return std::nullopt;
  }
  return std::string(records["result"]);
} catch (const InputError&) {
  return std::nullopt;  // A file has gone.
}

}  // namespace halfcheck
