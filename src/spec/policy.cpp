#include "spec/policy.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "support/text.hpp"

namespace halfcheck {

bool KnownFailure::covers(const std::string& id, const std::string& cause) const {
  const auto matches = [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), id.c_str(), FNM_CASEFOLD) == 0;
  };
  // A memory fault, a race or a broken harness must not pass for a known loss of accuracy.
  static const std::vector<std::string> numerical = split(
      "tight_tolerance truncation lost_terms special_value overflow narrow_accumulator "
      "flush_to_zero narrow_operands approximate_function wrong_rounding unknown",
      ' ');
  return !reason.empty() && (cases.empty() || std::ranges::any_of(cases, matches)) &&
         std::ranges::count(causes.empty() ? numerical : causes, cause) > 0;
}

}  // namespace halfcheck
