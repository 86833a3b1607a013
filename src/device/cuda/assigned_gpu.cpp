#include "device/cuda/assigned_gpu.hpp"

#include <fmt/format.h>

#include <cctype>
#include <cstdlib>

#include "support/text.hpp"

namespace halfcheck {
namespace {

// By index or UUID. CUDA's container images set "all" on any machine, and CUDA ignores all that
// follows an entry such as -1.
bool names_a_gpu(std::string_view list) {
  const std::vector<std::string> entries = split(list, ',');
  if (entries.empty()) return false;
  // A CDI name reads nvidia.com/gpu=0.
  const std::string name = lowercase(entries.front().substr(entries.front().find('=') + 1));
  return std::isdigit(static_cast<unsigned char>(name[0])) != 0 || name.starts_with("gpu-") ||
         name.starts_with("mig-");
}

}  // namespace

std::optional<std::string> sign_of_assigned_gpu(const std::filesystem::path& devices) {
  for (const char* variable : {"CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && names_a_gpu(value)) return fmt::format("{} is {}", variable, value);
  }
  std::error_code unreadable;
  for (const std::filesystem::path& path :
       std::filesystem::directory_iterator(devices, unreadable)) {
    if (path.filename().string().starts_with("nvidia")) return path.string() + " exists";
  }
  return std::nullopt;
}

}  // namespace halfcheck
