#include "spec/policy.hpp"

#include <fnmatch.h>

#include <algorithm>

namespace halfcheck {

bool KnownFailure::covers(const std::string& id, const Judgement& failure) const {
  const Cause cause = failure.cause;
  const auto fails_unlisted = [&](const OutputSummary& each) {
    return each.verdict == Verdict::fail && std::ranges::count(outputs, each.name) == 0;
  };
  if (!outputs.empty() && (std::ranges::count(outputs, failure.output) == 0 ||
                           std::ranges::any_of(failure.outputs, fails_unlisted)))
    return false;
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
