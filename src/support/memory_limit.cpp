#include "support/memory_limit.hpp"

#include <fmt/format.h>
#include <malloc.h>
#include <sys/resource.h>
#include <tbb/global_control.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace halfcheck {
namespace {

rlim_t address_space() {
  rlimit space{};
  getrlimit(RLIMIT_AS, &space);
  return space.rlim_cur;
}

double memory_limit() {
  const auto installed = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  double limit = std::min(installed, static_cast<double>(address_space()));
  if (double container = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> container) {
    limit = std::min(limit, container);
  }
  return limit;
}

}  // namespace

std::optional<std::string> memory_shortfall(double bytes) {
  static const double limit = memory_limit();
  if (bytes <= limit) return std::nullopt;
  return fmt::format("needs about {:.1f} GiB of memory, and there are {:.1f} GiB", bytes / 0x1p30,
                     limit / 0x1p30);
}

void fit_threads_to_address_space() {
  if (address_space() == RLIM_INFINITY) return;
  constexpr rlim_t bytes_per_thread = 256 << 20;  // The most that a case holds beside others.
  constexpr rlim_t bytes_per_heap = 1 << 30;      // Of which glibc reserves 64 MiB at once.
  const auto count = [](rlim_t each) {
    return std::clamp<rlim_t>(address_space() / each, 1, 4096);
  };
  mallopt(M_ARENA_MAX, static_cast<int>(count(bytes_per_heap)));
  using tbb::global_control;
  constexpr auto threads = global_control::max_allowed_parallelism;
  static const global_control fewer(
      threads, std::min(count(bytes_per_thread), global_control::active_value(threads)));
}

}  // namespace halfcheck
