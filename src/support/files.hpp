#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "support/interrupt.hpp"

namespace halfcheck {

// Throws InputError if the file cannot be read or holds more than `largest` bytes.
std::string read_text_file(const std::filesystem::path& path, std::size_t largest);

// With its parents. Throws CannotRun.
void create_folder(const std::filesystem::path& folder);

// Whether another program's output says that a write failed for lack of room.
bool tells_of_full_disk(std::string_view log);

// Where writing to a path leads, through any symbolic links.
struct WriteTarget {
  explicit WriteTarget(const std::filesystem::path& given);

  std::filesystem::path path;
  std::optional<int> descriptor;  // This process's own, for "-", /dev/stdout or /dev/fd/3.
  bool is_stream = false;         // That, a pipe or a device: it is added to, never replaced.
};

// A file that appears whole or not at all: an older one stays as it was until commit().
// A stream is written in place. Failures throw CannotRun.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // The new file has the older one's permissions, unless this names another before any write.
  void take_permissions_of(const std::filesystem::path& other);
  void write(std::string_view bytes);
  void commit();

 private:
  void open_draft();
  void check(bool succeeded) const;

  std::filesystem::path path_;
  std::string draft_;  // Empty when writing in place.
  int descriptor_ = -1;
  unsigned mode_ = 0666;
  std::optional<OnInterrupt> on_interrupt_;
};

// A private folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  void remove() const;

  std::filesystem::path path_;
  std::optional<OnInterrupt> on_interrupt_;
};

}  // namespace halfcheck
