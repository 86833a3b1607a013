#include "report/demands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::string_view nothing = "nothing was judged";
constexpr std::string_view too_little = "too little was judged";

using Cases = std::vector<const CaseResult*>;

bool has_passed(const CaseResult* each) { return each->judgement.verdict == Verdict::pass; }

bool is_unjudged(const CaseResult* each) {
  return !has_passed(each) && each->judgement.verdict != Verdict::fail;
}

// Empty passes count only where they are all that was asked for.
bool was_judged(const Cases& cases) {
  const auto tells = [](const CaseResult* each) {
    return !is_unjudged(each) && !each->is_empty_pass();
  };
  return std::ranges::any_of(cases, tells) ||
         (!cases.empty() && std::ranges::all_of(cases, has_passed));
}

// The commonest reason, which needs a case that was not judged.
std::string why_unjudged(const Cases& cases) {
  std::map<std::string_view, std::int64_t> times;
  for (const CaseResult* each : cases) {
    if (is_unjudged(each)) ++times[first_line(each->judgement.reason)];
  }
  return std::string(
      std::ranges::max_element(times, {}, [](const auto& entry) { return entry.second; })->first);
}

struct Row {
  Row(const OpResult& its_result, std::int64_t index)
      : result(&its_result), position(its_result.position.value_or(index)) {
    for (const CaseResult& each : result->cases) {
      cases.push_back(&each);
      by_id.emplace(each.id, &each);
    }
    is_judged = was_judged(cases);
  }

  bool may_meet(const Demand& demand) const {
    return (demand.rows.empty() || std::ranges::count(demand.rows, position) > 0) &&
           (demand.op.empty() || demand.op == result->op) &&
           (demand.dtype.empty() || demand.dtype == result->dtype);
  }

  const OpResult* result;
  std::int64_t position;
  Cases cases;
  std::unordered_map<std::string_view, const CaseResult*> by_id;
  bool is_judged;
};

void note(std::string_view lack, const std::string& op, const std::string& dtype,
          const std::string& why, Report& report) {
  report.obstacles.emplace(fmt::format("{}{}{}{}{}: {}", lack, op.empty() ? "" : " for ", op,
                                       dtype.empty() ? "" : " in ", dtype, why),
                           Exit::nothing_judged);
}

// A row with nothing judged may be a dtype that the subject lacks, which other demands decide.
void check_part(const Demand& demand, const Row& row, Report& report) {
  Cases cases;
  for (const std::string& id : demand.cases) {
    if (const auto found = row.by_id.find(id); found != row.by_id.end())
      cases.push_back(found->second);
  }
  if (!row.is_judged || cases.size() < demand.cases.size() || was_judged(cases)) return;
  note(nothing, demand.part, row.result->dtype, why_unjudged(cases), report);
}

void check_demand(const Demand& demand, const std::vector<Row>& rows, Report& report) {
  std::vector<const Row*> candidates;
  for (const Row& row : rows) {
    if (row.may_meet(demand)) candidates.push_back(&row);
  }
  if (!demand.cases.empty()) {
    for (const Row* row : candidates) check_part(demand, *row, report);
    return;
  }
  if (std::ranges::any_of(candidates, &Row::is_judged)) return;
  if (candidates.empty() && !report.shard)
    note(nothing, demand.op, demand.dtype, "no case was selected", report);
  for (const Row* row : candidates) {
    note(nothing, row->result->op, row->result->dtype,
         row->cases.empty() ? row->result->why_no_cases : why_unjudged(row->cases), report);
  }
}

// A skipped row may be an op or a dtype that the subject lacks, which the demands decide.
void check_share(const Row& row, Report& report) {
  const OpResult& result = *row.result;
  if (result.verdict() == Verdict::skip) return;
  if (!result.is_under_judged()) {
    if (result.verdict() == Verdict::inconclusive && result.count(Verdict::pass) > 0)
      note(too_little, result.op, result.dtype, result.reason(), report);
    return;
  }
  note(too_little, result.op, result.dtype,
       fmt::format("{} (commonest reason: {}); to accept a share under {}, give --min-judged, or "
                   "\"min_judged\" in a spec",
                   result.judged_share(), why_unjudged(row.cases), result.min_judged),
       report);
}

}  // namespace

void note_unmet(const std::vector<Demand>& demands, Report& report) {
  std::vector<Row> rows;
  rows.reserve(report.results.size());
  for (const OpResult& result : report.results) rows.emplace_back(result, std::ssize(rows));
  for (const Demand& demand : demands) check_demand(demand, rows, report);
  for (const Row& row : rows) check_share(row, report);
}

void forget_unmet(Report& report) {
  std::erase_if(report.obstacles, [](const auto& entry) {
    return entry.first.starts_with(nothing) || entry.first.starts_with(too_little);
  });
}

}  // namespace halfcheck
