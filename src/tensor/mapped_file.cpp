#include "tensor/mapped_file.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "support/descriptor.hpp"

namespace halfcheck {

MappedFile::MappedFile(const std::filesystem::path& path) : name_(path.string()) {
  Descriptor file;
  file.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // A pipe must not block.
  struct stat status{};
  if (!file.is_open() || fstat(file.get(), &status) != 0) fail(std::strerror(errno));
  if (!S_ISREG(status.st_mode)) fail("not a regular file");
  if (status.st_size == 0) fail("the file is empty");
  size_ = status.st_size;
  void* start =
      mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (start == MAP_FAILED) fail(fmt::format("cannot map {} bytes: {}", size_, strerror(errno)));
  bytes_.reset(static_cast<std::byte*>(start), [size = size_](void* all) { munmap(all, size); });
}

MappedFile::MappedFile(std::string name, std::shared_ptr<std::byte> bytes, std::size_t size)
    : name_(std::move(name)), bytes_(std::move(bytes)), size_(size) {}

std::string_view MappedFile::header(std::size_t offset, std::size_t width,
                                    std::size_t largest) const {
  if (size_ < offset) fail(fmt::format("cut short: {} bytes cannot hold a header", size_));
  std::uint64_t length = 0;
  std::memcpy(&length, bytes_.get() + offset - width, width);
  if (length > largest) {
    fail(fmt::format("a header of {} bytes is past the limit of {}", length, largest));
  }
  if (length > size_ - offset) {
    fail(fmt::format("cut short: the header has {} of its {} bytes", size_ - offset, length));
  }
  return text().substr(offset, length);
}

void MappedFile::require_data(std::size_t offset, std::size_t needed) const {
  const std::size_t held = size_ - offset;
  if (held < needed) fail(fmt::format("cut short: the data has {} of its {} bytes", held, needed));
  if (held > needed) fail(fmt::format("the header describes {} of {} bytes of data", needed, held));
}

Tensor MappedFile::tensor(TensorType type, std::size_t offset) const {
  return {std::move(type), std::shared_ptr<std::byte>(bytes_, bytes_.get() + offset)};
}

void MappedFile::fail(const std::string& problem) const {
  throw InputError(name_ + ": " + problem);
}

}  // namespace halfcheck
