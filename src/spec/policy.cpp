#include "spec/policy.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace halfcheck {

bool KnownFailure::covers(const std::string& id, const std::string& cause) const {
  const auto matches = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), id.c_str(), FNM_CASEFOLD) == 0;
  };
  // A broken harness gives these in every case, and must not pass for a known fault.
  const bool checks_nothing =
      cause == "error" || cause == "crash" || cause == "hang" || cause == "bad_answer";
  return !reason.empty() && (cases.empty() || std::ranges::any_of(cases, matches)) &&
         (causes.empty() ? !checks_nothing : std::ranges::count(causes, cause) > 0);
}

}  // namespace halfcheck
