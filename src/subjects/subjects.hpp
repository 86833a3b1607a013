#pragma once

#include <chrono>
#include <filesystem>
#include <memory>

#include "device/device.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// The kernels that are embedded in the program. Link halfcheck_builtin for this one.
// Here and below, the device must outlive the subject, and `declared` is as in Manifest.
std::unique_ptr<Subject> make_builtin_subject(Device& device,
                                              const std::vector<std::string>& declared = {});

inline constexpr std::chrono::seconds default_launcher_limit(60);

// A user's kernel. Throws InputError for a mistake in the manifest or the source.
std::unique_ptr<Subject> make_kernel_subject(
    const std::filesystem::path& manifest, Device& device,
    const std::vector<std::string>& declared = {}, const KnownOps& known = {},
    std::chrono::milliseconds launcher_limit = default_launcher_limit);

// randperm on the CPU.
std::unique_ptr<Subject> make_host_subject();

}  // namespace halfcheck
