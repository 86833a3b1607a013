#pragma once

#include <string>
#include <vector>

#include "judge/judgement.hpp"

namespace halfcheck {

// Failures that a team knows of, which do not fail the run.
struct KnownFailure {
  std::string reason;                // Empty if there are none.
  std::vector<std::string> cases;    // Shell patterns of their ids. Empty for any.
  std::vector<Cause> causes;         // Empty for the numerical ones.
  std::vector<std::string> outputs;  // Empty for any.

  bool covers(const std::string& id, const Judgement& failure) const;
  friend bool operator==(const KnownFailure&, const KnownFailure&) = default;
};

// What a gate asks of a check, beyond right results.
struct Policy {
  bool deterministic = false;
  KnownFailure known_failure;
  double min_judged = 0.5;  // The share of an op and dtype's cases that must pass or fail.

  friend bool operator==(const Policy&, const Policy&) = default;
};

}  // namespace halfcheck
