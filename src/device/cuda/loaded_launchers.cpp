#include "device/cuda/loaded_launchers.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <vector>

namespace halfcheck {
namespace {

// In memory, since a temporary folder may forbid running code. The descriptor stays open, or the
// next library would get the same path and be taken for this one.
std::string as_file(std::string_view bytes) {
  const int file = memfd_create("launchers", MFD_CLOEXEC);
  if (file < 0 || write(file, bytes.data(), bytes.size()) != std::ssize(bytes))
    throw CannotRun(fmt::format("cannot hold a library in memory: {}", std::strerror(errno)));
  return fmt::format("/proc/self/fd/{}", file);
}

}  // namespace

LoadedLaunchers::LoadedLaunchers(const std::string& name, std::string_view bytes)
    : library_(as_file(bytes)) {
  if (library_.is_loaded()) return;
  const std::string& error = library_.error();
  const bool names_file = error.starts_with("/proc/self/fd/");
  throw CannotRun(fmt::format("cannot load the host code of {}: {}", name,
                              error.substr(names_file ? error.find(' ') + 1 : 0)));
}

CallOutcome LoadedLaunchers::call(std::span<const std::string> strings) const {
  std::vector<std::uint64_t> values(strings.size() - 1);
  std::vector<void*> addresses(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    strings[i + 1].copy(reinterpret_cast<char*>(&values[i]), sizeof values[i]);
    addresses[i] = &values[i];
  }
  return *library_.find<LauncherFunction>(strings[0].c_str())(addresses.data());
}

}  // namespace halfcheck
