#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace halfcheck {

// What shows, with no help from a driver, that this job was given a GPU: "/dev/nvidia0 exists".
std::optional<std::string> sign_of_assigned_gpu(const std::filesystem::path& devices = "/dev");

}  // namespace halfcheck
