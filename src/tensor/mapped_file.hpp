#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "tensor/tensor.hpp"

namespace halfcheck {

// A tensor file's bytes, mapped privately: nothing is copied, and the file never changes.
class MappedFile {
 public:
  // Throws InputError for what is not a readable, regular file.
  explicit MappedFile(const std::filesystem::path& path);
  // Bytes that are in memory already.
  MappedFile(std::string name, std::shared_ptr<std::byte> bytes, std::size_t size);

  const std::string& name() const { return name_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.get()), size_}; }

  // The header at `offset`, which follows its own length in `width` little-endian bytes. Throws
  // InputError if it is cut short or longer than `largest`.
  std::string_view header(std::size_t offset, std::size_t width, std::size_t largest) const;

  // Throws InputError unless exactly `needed` bytes lie from `offset` on.
  void require_data(std::size_t offset, std::size_t needed) const;
  // Keeps the mapping alive. Call require_data() first.
  Tensor tensor(TensorType type, std::size_t offset) const;

  [[noreturn]] void fail(const std::string& problem) const;

 private:
  std::string name_;
  std::shared_ptr<std::byte> bytes_;
  std::size_t size_ = 0;
};

// NumPy's limit too.
inline constexpr std::size_t largest_rank = 64;

}  // namespace halfcheck
