#pragma once

#include "selftest/audit.hpp"

namespace halfcheck {

struct Share {
  std::int64_t hits = 0;
  std::int64_t total = 0;

  void count(bool is_hit) {
    hits += is_hit ? 1 : 0;
    ++total;
  }
};

// A variant counts once for each dtype and seed.
struct Scores {
  Share caught;
  Share false_alarms;
  Share caught_by_assert_close;
  Share assert_close_false_alarms;
  // Among the caught variants that state their cause.
  std::int64_t cause_right = 0;
  std::int64_t cause_unknown = 0;
  std::int64_t cause_wrong = 0;

  void count(const Outcome& outcome);
};

// A row for each name, under a heading for the first column.
std::string score_table(const std::string& heading,
                        const std::vector<std::pair<std::string, Scores>>& rows);

// A pass if the gate did right by the variant. Its reason says what happened either way.
Judgement judge_gate(const Outcome& outcome);

}  // namespace halfcheck
