#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace halfcheck {

// Where the preprocessor may have looked for a header. A compiler lists the files that it read, but
// its result also depends on those that it did not find: one may hide another of the same name, or
// change the answer of __has_include.
class HeaderSearch {
 public:
  // Has the host's preprocessor list its folders.
  static constexpr std::string_view flag = "-Xcompiler=-Xpreprocessor,-v";
  static std::string without_folder_list(std::string_view log);

  // `log` is that of a run with the flag. `flags` may name headers too, as in -DCONFIG="a.h".
  HeaderSearch(std::string_view log, const std::vector<std::filesystem::path>& files_read,
               std::string_view flags);

  // Whether the log had the list.
  bool is_known() const { return !folders_.empty(); }
  // Whether a user's file gives __has_include a macro, so that places() may lack some.
  bool has_computed_name() const { return has_computed_name_; }
  // Not the toolkit's, the host compiler's or the system's.
  bool is_users(const std::filesystem::path& file) const;

  // More than it really tried. A path ends at its first part that does not exist.
  std::set<std::filesystem::path> places() const;

 private:
  void read_folders(std::string_view log);
  void read_names(const std::filesystem::path& file);

  std::set<std::filesystem::path> folders_;
  std::set<std::filesystem::path> system_folders_;
  std::set<std::filesystem::path> users_folders_;  // Those that hold a file that was read.
  std::set<std::string> names_;
  bool has_computed_name_ = false;
};

}  // namespace halfcheck
