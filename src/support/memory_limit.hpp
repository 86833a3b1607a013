#pragma once

#include <optional>
#include <string>

namespace halfcheck {

// At the peak of a launch: its own, a device's copy, and the copy that is read back.
inline constexpr double copies_of_a_tensor = 3;

// "needs about 3.0 GiB of memory, and there are 1.0 GiB", if this process cannot have that much.
std::optional<std::string> memory_shortfall(double bytes);

// Each thread reserves address space for a stack and a heap. Under `ulimit -v`, this keeps those
// of a machine with many cores from using it all up. Call it before any thread starts.
void fit_threads_to_address_space();

}  // namespace halfcheck
