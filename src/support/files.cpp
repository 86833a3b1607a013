#include "support/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>
#include <utility>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {

namespace fs = std::filesystem;

std::string read_text_file(const fs::path& path, std::size_t largest) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 1 << 16> chunk{};
  std::error_code is_a_stream;
  const std::size_t size = fs::file_size(path, is_a_stream);
  const bool is_too_large = !is_a_stream && size > largest;
  if (!is_a_stream && !is_too_large) text.reserve(size);
  while (file && !is_too_large && text.size() <= largest) {
    file.read(chunk.data(), chunk.size());
    text.append(chunk.data(), file.gcount());
  }
  if (is_too_large || text.size() > largest) {
    throw InputError(fmt::format("{}: larger than the limit of {}", path.string(),
                                 counted(static_cast<std::int64_t>(largest), "byte")));
  }
  if (!file.eof()) throw InputError(fmt::format("{}: {}", path.string(), std::strerror(errno)));
  return text;
}

void create_folder(const fs::path& folder) {
  std::error_code error;
  create_directories(folder, error);
  if (error) throw CannotRun(fmt::format("cannot create {}: {}", folder.string(), error.message()));
}

bool tells_of_full_disk(std::string_view log) {
  return std::ranges::any_of(std::array{ENOSPC, EDQUOT, EFBIG}, [&](int number) {
    return log.find(std::strerror(number)) != std::string_view::npos;
  });
}

WriteTarget::WriteTarget(const fs::path& given) : path(given) {
  if (given == "-") {
    descriptor = STDOUT_FILENO;
    is_stream = true;
    return;
  }
  std::error_code error;          // Opening reports a path that cannot be used.
  constexpr int most_links = 40;  // As in Linux.
  for (int links = 0; links < most_links; ++links) {
    const fs::path folder = fs::canonical(fs::absolute(path, error).parent_path(), error);
    if (error) return;
    path = folder / path.filename();
    if (!fs::is_symlink(path, error)) break;
    // Such a link stands for an open file, which a shell may have opened to append to.
    if (folder.string().starts_with("/proc/") && folder.filename() == "fd") {
      if (folder == fs::canonical("/proc/self/fd", error)) descriptor = std::stoi(path.filename());
      is_stream = true;
      return;
    }
    path = folder / fs::read_symlink(path, error);
  }
  is_stream = fs::exists(fs::symlink_status(path, error)) && !fs::is_regular_file(path, error);
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  const WriteTarget target(path_);
  if (target.is_stream) {
    // Only an inherited descriptor lacks FD_CLOEXEC. The others are halfcheck's own files.
    errno = EBADF;
    check(!target.descriptor || fcntl(*target.descriptor, F_GETFD) == 0);
    descriptor_ = target.descriptor ? fcntl(*target.descriptor, F_DUPFD_CLOEXEC, 0)
                                    : open(path_.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    check(descriptor_ >= 0);
    return;
  }
  path_ = target.path;
  draft_ = fmt::format("{}.{:08x}.part", path_.string(), std::random_device()());
  on_interrupt_.emplace([draft = draft_] { unlink(draft.c_str()); });
  take_permissions_of(path_);
  // Only a trial, so that a kill before the first write leaves nothing behind.
  open_draft();
  close(std::exchange(descriptor_, -1));
  unlink(draft_.c_str());
}

void OutputFile::take_permissions_of(const fs::path& other) {
  std::error_code absent;
  if (const fs::file_status status = fs::status(other, absent); fs::exists(status))
    mode_ = static_cast<unsigned>(status.permissions());
}

void OutputFile::open_draft() {
  if (descriptor_ < 0)
    descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode_);
  check(descriptor_ >= 0);
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  open_draft();
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    check(written > 0);
    bytes.remove_prefix(written);
  }
}

void OutputFile::commit() {
  if (draft_.empty()) return;
  open_draft();
  check(close(std::exchange(descriptor_, -1)) ==
        0);  // A network disk reports that it is full here.
  check(rename(draft_.c_str(), path_.c_str()) == 0);  // Further writes start a new draft.
}

void OutputFile::check(bool succeeded) const {
  if (succeeded) return;
  throw CannotRun(fmt::format("cannot write {}: {}", path_.string(), std::strerror(errno)));
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "halfcheck-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw CannotRun(fmt::format("cannot create {}: {}", name, std::strerror(errno)));
  }
  path_ = fs::absolute(name);
  on_interrupt_.emplace([this] { remove(); });
}

TemporaryFolder::~TemporaryFolder() { remove(); }

void TemporaryFolder::remove() const {
  // After a signal, other threads may still be adding, renaming or removing a last file.
  std::error_code error;
  for (int attempt = 0; attempt < 100; ++attempt) {
    fs::remove_all(path_, error);
    if (!fs::exists(path_, error)) return;
  }
}

}  // namespace halfcheck
