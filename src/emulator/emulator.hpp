#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "device/device.hpp"

namespace halfcheck {

struct EmulatorOptions {
  int arch = 90;
  // Contract a mul and the add or sub that alone uses it, as ptxas does.
  bool fuse_mul_add = true;
  // Make approximate instructions err by as much as the PTX ISA allows.
  bool worst_approximations = false;
  // Warp instructions that may run without any block finishing. 0 scales it with session memory.
  std::uint64_t step_budget = 0;
  // Use AVX2 and FMA where the CPU has them. Results are the same either way.
  bool use_avx2 = true;
  // Look out for infinite and NaN results, which costs a step for each that leaves arithmetic.
  bool screens_results = false;
  // Receives a kernel's printf text, from any thread. Without it, text goes to standard error.
  std::function<void(std::string_view)> print;
};

// Throws InputError for an architecture that it does not know.
std::unique_ptr<Device> make_emulator(const EmulatorOptions& options = {});

}  // namespace halfcheck
