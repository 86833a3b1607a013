#include "runtime/machine.hpp"

#include <chrono>

namespace halfcheck {

double Machine::milliseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

}  // namespace halfcheck
