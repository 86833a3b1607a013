#include "support/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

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

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  std::error_code ignored;  // open() below reports a path that cannot be used.
  const fs::file_status status = fs::status(path_, ignored);
  if (path_ == "-") {
    descriptor_ = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
  } else if (fs::exists(status) && !fs::is_regular_file(status)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    if (fs::exists(status)) path_ = fs::canonical(path_);  // Keeps a symbolic link in place.
    draft_ = fmt::format("{}.{:08x}.part", path_.string(), std::random_device()());
    on_interrupt_.emplace([draft = draft_] { unlink(draft.c_str()); });
    if (fs::exists(status)) mode_ = static_cast<unsigned>(status.permissions());
    // Only a trial, so that a kill before the first write leaves nothing behind.
    open_draft();
    close(std::exchange(descriptor_, -1));
    unlink(draft_.c_str());
    return;
  }
  check(descriptor_ >= 0);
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
