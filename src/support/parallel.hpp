#pragma once

#include <cstdint>
#include <functional>

namespace halfcheck {

// Runs body(0) to body(count - 1) on all cores, and rethrows the first exception. While it waits,
// the calling thread takes no unrelated work, so it is safe under a lock.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

}  // namespace halfcheck
