#include "selftest/scores.hpp"

#include <fmt/format.h>

#include "support/text.hpp"

namespace halfcheck {
namespace {

std::string to_text(const Share& share) {
  return share.total == 0 ? "-" : grouped(share.hits) + "/" + grouped(share.total);
}

// An f16 accumulator does overflow, too.
bool is_rightly_named(const Outcome& outcome) {
  const Cause stated = outcome.variant->traits.cause;
  const Cause named = outcome.failure.cause;
  return named == stated || (stated == Cause::narrow_accumulator && named == Cause::overflow);
}

std::string what_happened(const Outcome& outcome) {
  if (!outcome.failed_case) {
    return outcome.cases_passed == 0 ? "no case judged it"
                                     : "passed " + counted(outcome.cases_passed, "case");
  }
  if (!outcome.scores_cause) return "failed " + outcome.failed_case->id();
  const Cause stated = outcome.variant->traits.cause;
  const bool is_misnamed = !is_rightly_named(outcome);
  // A lone guess would be withdrawn.
  return fmt::format(
      "failed {} as {}{}", outcome.failed_case->id(),
      name_of(is_misnamed && outcome.failure.is_tentative ? Cause::unknown : outcome.failure.cause),
      is_misnamed ? ", not " + name_of(stated) : "");
}

}  // namespace

void Scores::count(const Outcome& outcome) {
  const Variant& variant = *outcome.variant;
  (variant.is_sound() ? false_alarms : caught).count(outcome.failed_case.has_value());
  if (outcome.fails_assert_close) {
    (variant.is_sound() ? assert_close_false_alarms : caught_by_assert_close)
        .count(*outcome.fails_assert_close);
  }
  if (!outcome.failed_case || !outcome.scores_cause) return;
  const bool is_unknown = outcome.failure.cause == Cause::unknown || outcome.failure.is_tentative;
  ++(is_rightly_named(outcome) ? cause_right : is_unknown ? cause_unknown : cause_wrong);
}

std::string score_table(const std::string& heading,
                        const std::vector<std::pair<std::string, Scores>>& rows) {
  std::size_t width = heading.size();
  for (const auto& row : rows) width = std::max(width, row.first.size());
  const auto line = [&](const std::string& name, const auto&... cells) {
    return fmt::format("{:<{}}", name, width) +
           fmt::format("  {:>15} {:>12}  {:>15} {:>12}  {:>7} {:>7} {:>7}\n", cells...);
  };
  std::string table = fmt::format("{:<{}}  {:>28}  {:>28}  {:>23}\n", "", width, "halfcheck",
                                  "assert_close", "cause named") +
                      line(heading, "caught", "false alarms", "caught", "false alarms", "right",
                           "unknown", "wrong");
  for (const auto& [name, scores] : rows) {
    table += line(name, to_text(scores.caught), to_text(scores.false_alarms),
                  to_text(scores.caught_by_assert_close), to_text(scores.assert_close_false_alarms),
                  grouped(scores.cause_right), grouped(scores.cause_unknown),
                  grouped(scores.cause_wrong));
  }
  return table;
}

Judgement judge_gate(const Outcome& outcome) {
  const std::string story = name_of(outcome.variant->fault) + ": " + what_happened(outcome);
  if (outcome.is_right()) return {.reason = story};
  return outcome.failed_case
             ? Judgement::failure(Cause::false_alarm, story + ": " + outcome.failure.full_reason())
             : Judgement::failure(outcome.variant->is_sound() ? Cause::unjudged : Cause::missed,
                                  story);
}

}  // namespace halfcheck
