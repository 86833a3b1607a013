#pragma once

#include <cstddef>

#include "device/architectures.hpp"
#include "device/device.hpp"
#include "emulator/program.hpp"

namespace halfcheck::emulator {

// At least as many blocks as the architecture's largest common GPU holds at once.
std::size_t resident_blocks(const Architecture& architecture, unsigned warps,
                            std::size_t shared_bytes);

// Throws KernelFault where the driver would refuse the launch.
void check_limits(const Architecture& architecture, const Launch& launch, const Program& program);

}  // namespace halfcheck::emulator
