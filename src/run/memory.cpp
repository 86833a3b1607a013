#include "run/memory.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

namespace halfcheck {
namespace {

double memory_limit() {
  auto limit = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0) {
    limit = std::min(limit, static_cast<double>(space.rlim_cur));
  }
  if (double container = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> container) {
    limit = std::min(limit, container);
  }
  return limit;
}

}  // namespace

double memory_estimate(const Case& recipe) { return 3 * recipe.byte_count(); }

std::optional<std::string> too_big_for_memory(const Case& recipe) {
  static const double limit = memory_limit();
  const double needed = memory_estimate(recipe);
  if (needed <= limit) return std::nullopt;
  return fmt::format("{} needs about {:.1f} GiB of memory, and there are {:.1f} GiB", recipe.id(),
                     needed / 0x1p30, limit / 0x1p30);
}

}  // namespace halfcheck
