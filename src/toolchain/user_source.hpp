#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

#include "device/launcher.hpp"
#include "toolchain/compiler.hpp"

namespace halfcheck {

// A user's .cu or .ptx source, as one device needs it. Safe to share between threads.
class UserSource {
 public:
  // Throws InputError, which names the manifest, if there is no such file.
  UserSource(const std::filesystem::path& manifest, Source source, DeviceInfo device);

  KernelImage image(const std::set<std::string>& entries);
  // For entries as in launcher_text.hpp.
  LauncherLibrary library(const std::set<std::string>& entries);
  // For the emulator, of PTX that such a library holds.
  KernelImage image_in_library(const std::string& ptx) const;
  // The same whichever entries a run has needed.
  std::string code_digest();

 private:
  Compiled noted(Compiled compiled);
  std::string compiled_digest();

  Source source_;
  DeviceInfo device_;
  std::mutex mutex_;
  std::string compiled_digest_;
};

}  // namespace halfcheck
