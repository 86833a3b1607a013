#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/device.hpp"

namespace halfcheck {

// The GPU is driven from a second run of this same program, so main() must call this first. It
// returns at once, except in that second run.
void serve_if_cuda_worker(int argc, char** argv);

// Whether a driver library is there at all. It may still be broken, or see no device.
bool nvidia_driver_installed();

// The first device that CUDA_VISIBLE_DEVICES leaves. A kernel that outlasts `kernel_limit` has
// hung. Throws CannotRun, with the cause. A thread that holds a session must not open another.
std::unique_ptr<Device> open_cuda_device(
    std::chrono::milliseconds kernel_limit = std::chrono::seconds(60));

// The driver, the GPU and cuBLAS, each with its version or what is wrong. Never throws.
std::vector<std::pair<std::string, std::string>> describe_cuda();

}  // namespace halfcheck
