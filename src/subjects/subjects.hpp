#pragma once

#include <filesystem>
#include <memory>

#include "device/device.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// The kernels that are embedded in the program. Link halfcheck_builtin for this one.
// The device must outlive the subject, here and below.
std::unique_ptr<Subject> make_builtin_subject(Device& device);

// A user's kernel. Throws InputError for a mistake in the manifest or the source.
std::unique_ptr<Subject> make_kernel_subject(const std::filesystem::path& manifest, Device& device);

// randperm on the CPU.
std::unique_ptr<Subject> make_host_subject();

}  // namespace halfcheck
