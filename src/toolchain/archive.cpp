#include "toolchain/archive.hpp"

#include <fmt/format.h>

#include <charconv>
#include <optional>

namespace halfcheck {
namespace {

// Removes "5:hello," from the front, and returns "hello".
std::optional<std::string_view> take_netstring(std::string_view& bytes) {
  std::size_t size = 0;
  const auto [colon, error] = std::from_chars(bytes.begin(), bytes.end(), size);
  const std::size_t start = colon - bytes.begin() + 1;
  if (error != std::errc() || start > bytes.size() || size >= bytes.size() - start) return {};
  const std::string_view contents = bytes.substr(start, size);
  bytes.remove_prefix(start + size + 1);
  return contents;
}

}  // namespace

void append_record(std::string& archive, std::string_view name, std::string_view contents) {
  archive += fmt::format("{}:{},{}:{},", name.size(), name, contents.size(), contents);
}

Archive read_archive(std::string_view bytes) {
  Archive records;
  while (!bytes.empty()) {
    const auto name = take_netstring(bytes);
    const auto contents = take_netstring(bytes);
    if (!name || !contents) return {};
    records[*name] = *contents;
  }
  return records;
}

}  // namespace halfcheck
