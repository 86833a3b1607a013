#include "run/demands.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace halfcheck {
namespace {

// An empty output or a refusal shows nothing of a kernel's results, so those count only where they
// are all that was asked for.
bool was_judged(const OpResult& result) {
  const auto compared = [](const CaseResult& each) {
    return each.judgement.verdict == Verdict::pass && each.judgement.counts.elements > 0;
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

std::vector<Demand> named_by_flags(const Selection& selection) {
  std::vector<Demand> demands;
  demands.reserve(selection.ops.size());
  for (const Op* op : selection.ops) demands.push_back({op->name});
  for (const DType dtype : selection.dtypes) {
    demands.push_back({.dtype = name_of(dtype)});
    for (const Op* op : selection.ops) demands.push_back({op->name, name_of(dtype)});
  }
  return demands;
}

void note_unmet(const std::vector<Demand>& demands, Report& report) {
  for (const Demand& demand : demands) {
    std::vector<const OpResult*> candidates;
    for (std::size_t row = 0; row < report.results.size(); ++row) {
      const OpResult& result = report.results[row];
      if (demand.row.value_or(row) == row && (demand.op.empty() || demand.op == result.op) &&
          (demand.dtype.empty() || demand.dtype == result.dtype)) {
        candidates.push_back(&result);
      }
    }
    if (std::ranges::any_of(candidates, [](const OpResult* result) { return was_judged(*result); }))
      continue;
    const auto note = [&](const std::string& op, const std::string& dtype, const std::string& why) {
      report.obstacles.emplace(
          fmt::format("nothing was judged{}{}{}{}: {}", op.empty() ? "" : " for ", op,
                      dtype.empty() ? "" : " in ", dtype, why),
          Exit::nothing_judged);
    };
    if (candidates.empty()) note(demand.op, demand.dtype, "no case was selected");
    for (const OpResult* result : candidates)
      note(result->op, result->dtype, why_unjudged(*result));
  }
}

}  // namespace halfcheck
