#include "runtime/machine.hpp"

#include <unistd.h>

#include <chrono>

namespace halfcheck {

std::size_t Machine::total_memory() const {
  // The rest is for the program, and for the journal of a launch.
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE) / 2;
}

double Machine::milliseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

}  // namespace halfcheck
