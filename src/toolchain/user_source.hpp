#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

#include "device/device.hpp"
#include "toolchain/compiler.hpp"

namespace halfcheck {

// A user's .cu or .ptx source, as one device needs it. Safe to share between threads.
class UserSource {
 public:
  // Throws InputError, which names the manifest, if there is no such file.
  UserSource(const std::filesystem::path& manifest, Source source, DeviceInfo device);

  KernelImage image(const std::set<std::string>& entries);
  // The same whichever entries a run has needed.
  std::string code_digest();

 private:
  std::string compile(const Compiler& compiler, const std::set<std::string>& entries);
  std::string compiled_digest();

  Source source_;
  DeviceInfo device_;
  std::mutex mutex_;
  std::string compiled_digest_;
};

}  // namespace halfcheck
