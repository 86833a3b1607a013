#pragma once

#include <cstddef>

#include "device/device.hpp"
#include "emulator/program.hpp"

namespace halfcheck::emulator {

struct Architecture {
  int number;
  std::size_t shared_bytes_per_block;  // With the opt-in for more than 48 KiB.
  unsigned multiprocessors;            // Of its largest common GPU.
  unsigned warps_per_multiprocessor;

  // At least as many blocks as that GPU holds at once.
  std::size_t resident_blocks(unsigned warps, std::size_t shared_bytes) const;
  // Throws KernelFault where the driver would refuse the launch.
  void check(const Launch& launch, const Program& program) const;
};

// Throws InputError for an unknown one.
const Architecture& architecture_numbered(int number);

}  // namespace halfcheck::emulator
