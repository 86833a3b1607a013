#include "toolchain/header_search.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "support/files.hpp"

namespace halfcheck {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t largest_file = 1 << 30;
constexpr auto none = std::string_view::npos;
constexpr std::string_view list_start = "#include \"...\" search starts here:";
constexpr std::string_view list_end = "End of search list.";
constexpr std::string_view absent_folder = "ignoring nonexistent directory \"";

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// With the lines that backslashes join to it.
std::string take_logical_line(std::string_view& text) {
  std::string joined;
  while (true) {
    std::string_view line = take_line(text);
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.ends_with('\\')) return joined += line;
    joined += line.substr(0, line.size() - 1);
  }
}

// Whatever stands in quotes or angle brackets. Most of it names no header, which does no harm.
void add_header_names(std::string_view line, std::set<std::string>& names) {
  constexpr std::size_t longest_name = 1024;
  for (std::size_t at = 0; (at = line.find_first_of("<\"", at)) != none; ++at) {
    const std::string_view rest = line.substr(at + 1, longest_name);
    const std::size_t end = rest.find_first_of("<>\"\\(),;%\n");
    if (end == none || end == 0 || rest[0] == ' ') continue;
    if (rest[end] == '\\' || rest[end] == (line[at] == '<' ? '>' : '"'))
      names.emplace(rest.substr(0, end));
  }
}

bool computes_a_name(std::string_view line) {
  for (std::size_t at = 0; (at = line.find("__has_include", at)) != none;) {
    at = line.find_first_not_of("_hasincludext \t", at);
    if (at == none || line[at] != '(') continue;
    at = line.find_first_not_of(" \t", at + 1);
    if (at == none || (line[at] != '<' && line[at] != '"')) return true;
  }
  return false;
}

bool is_system_folder(const fs::path& folder) {
  std::error_code unreadable;
  return std::ranges::any_of(
      std::array{"cuda_runtime.h", "stdio.h", "stddef.h", "cstddef", "bits"},
      [&](const char* name) { return fs::exists(folder / name, unreadable); });
}

// The rest of `file`, if it lies under `folder`.
std::optional<fs::path> below(const fs::path& folder, const fs::path& file) {
  const fs::path rest = file.lexically_relative(folder);
  return rest.empty() || *rest.begin() == ".." ? std::nullopt : std::optional(rest);
}

fs::path resolved(const fs::path& path) {
  std::error_code absent;
  return fs::canonical(path, absent);
}

}  // namespace

std::string HeaderSearch::without_folder_list(std::string_view log) {
  std::string kept;
  for (bool in_list = false; !log.empty();) {
    const std::string_view line = take_line(log);
    in_list |= line == list_start;
    if (!in_list && !line.starts_with("ignoring ")) (kept += line) += '\n';
    in_list &= line != list_end;
  }
  return kept;
}

HeaderSearch::HeaderSearch(std::string_view log, const std::vector<fs::path>& files_read,
                           std::string_view flags) {
  read_folders(log);
  add_header_names(flags, names_);
  for (const fs::path& file : files_read) read_names(file);
}

bool HeaderSearch::is_users(const fs::path& file) const {
  const fs::path real = resolved(file);
  return std::ranges::none_of(
      system_folders_, [&](const fs::path& folder) { return below(folder, real).has_value(); });
}

std::set<fs::path> HeaderSearch::places() const {
  std::map<fs::path, bool> exists;
  std::set<fs::path> tried;
  std::set<fs::path> all_folders = folders_;
  all_folders.insert(users_folders_.begin(), users_folders_.end());
  for (const fs::path& folder : all_folders) {
    std::error_code unreadable;
    if (!fs::exists(folder, unreadable)) {
      tried.insert(folder);
      continue;
    }
    for (const std::string& name : names_) {
      fs::path place = folder;
      for (const fs::path& part : fs::path(name)) {
        const auto [known, is_new] = exists.try_emplace(place /= part);
        if (is_new) known->second = fs::exists(place, unreadable);
        if (!known->second) break;
      }
      tried.insert(place);
    }
  }
  return tried;
}

void HeaderSearch::read_folders(std::string_view log) {
  if (log.find(list_end) == none) return;
  for (bool in_list = false; !log.empty();) {
    const std::string_view line = take_line(log);
    in_list = (in_list || line == list_start) && line != list_end;
    if (in_list && line.starts_with(' ')) folders_.insert(fs::absolute(line.substr(1)));
    if (line.starts_with(absent_folder) && line.size() > absent_folder.size() + 1)
      folders_.insert(
          fs::absolute(line.substr(absent_folder.size(), line.size() - absent_folder.size() - 1)));
  }
  for (const fs::path& folder : folders_) {
    if (is_system_folder(folder)) system_folders_.insert(resolved(folder));
  }
}

void HeaderSearch::read_names(const fs::path& file) {
  const bool is_own = is_users(file);
  if (is_own) users_folders_.insert(file.parent_path());
  // A macro may have spelled its name.
  for (const fs::path& folder : folders_) {
    if (const std::optional<fs::path> name = below(folder, file)) names_.insert(*name);
  }
  const std::string contents = read_text_file(file, largest_file);
  for (std::string_view rest = contents; !rest.empty();) {
    const std::string line = take_logical_line(rest);
    if (line.find('#') == none) continue;
    add_header_names(line, names_);
    has_computed_name_ |= is_own && computes_a_name(line);
  }
}

}  // namespace halfcheck
