#include "report/demands.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace halfcheck {
namespace {

constexpr std::string_view unmet = "nothing was judged";

// Empty passes count only where they are all that was asked for.
bool was_judged(const OpResult& result) {
  const auto compared = [](const CaseResult& each) {
    return each.judgement.verdict == Verdict::pass && !each.is_empty_pass();
  };
  if (result.verdict() != Verdict::pass) return result.verdict() == Verdict::fail;
  return std::ranges::any_of(result.cases, compared) ||
         result.count(Verdict::pass) == std::ssize(result.cases);
}

std::string why_unjudged(const OpResult& result) {
  const auto odd = std::ranges::find_if(
      result.cases, [](const CaseResult& each) { return each.judgement.verdict != Verdict::pass; });
  const std::string& reason =
      odd != result.cases.end() ? odd->judgement.reason : result.why_no_cases;
  return reason.substr(0, reason.find('\n'));
}

}  // namespace

void note_unmet(const std::vector<Demand>& demands, Report& report) {
  for (const Demand& demand : demands) {
    std::vector<const OpResult*> candidates;
    for (std::size_t row = 0; row < report.results.size(); ++row) {
      const OpResult& result = report.results[row];
      const std::int64_t position = result.position.value_or(row);
      if (demand.row.value_or(position) == position &&
          (demand.op.empty() || demand.op == result.op) &&
          (demand.dtype.empty() || demand.dtype == result.dtype)) {
        candidates.push_back(&result);
      }
    }
    if (std::ranges::any_of(candidates, [](const OpResult* result) { return was_judged(*result); }))
      continue;
    if (candidates.empty() && report.shard) continue;
    const auto note = [&](const std::string& op, const std::string& dtype, const std::string& why) {
      report.obstacles.emplace(fmt::format("{}{}{}{}{}: {}", unmet, op.empty() ? "" : " for ", op,
                                           dtype.empty() ? "" : " in ", dtype, why),
                               Exit::nothing_judged);
    };
    if (candidates.empty()) note(demand.op, demand.dtype, "no case was selected");
    for (const OpResult* result : candidates)
      note(result->op, result->dtype, why_unjudged(*result));
  }
}

void forget_unmet(Report& report) {
  std::erase_if(report.obstacles, [](const auto& entry) { return entry.first.starts_with(unmet); });
}

}  // namespace halfcheck
