#pragma once

#include <memory>

#include "device/cuda/cublas_options.hpp"
#include "device/device.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

// It has only the ops and dtypes that cuBLAS lists for these options. Where the device is not a
// GPU, every case is Unsupported.
std::unique_ptr<Subject> make_cublas_subject(Device& device, const CublasOptions& options = {});

}  // namespace halfcheck
