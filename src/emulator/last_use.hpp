#pragma once

#include <cstdint>

namespace halfcheck {

// What kernels did last with a buffer, in any thread.
enum class LastUse : std::uint8_t { none, read, write };

}  // namespace halfcheck
