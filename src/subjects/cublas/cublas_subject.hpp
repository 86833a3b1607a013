#pragma once

#include <memory>

#include "device/device.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// fit() throws InputError for a combination of types that cuBLAS does not list, on any device.
// Where the device is not a GPU, the other cases are Unsupported.
std::unique_ptr<Subject> make_cublas_subject(Device& device);

}  // namespace halfcheck
