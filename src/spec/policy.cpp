#include "spec/policy.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace halfcheck {

bool KnownFailure::covers(const std::string& id, Cause cause) const {
  const auto matches = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), id.c_str(), FNM_CASEFOLD) == 0;
  };
  const auto names_it = [&](Cause listed) {
    return listed == cause || (listed == Cause::unknown && may_be_listed_as_unknown(cause));
  };
  // A memory fault, a race or a broken harness must not pass for a known loss of accuracy.
  return !reason.empty() && (cases.empty() || std::ranges::any_of(cases, matches)) &&
         (causes.empty() ? is_numerical(cause) : std::ranges::any_of(causes, names_it));
}

}  // namespace halfcheck
