#include "cli/inconclusive.hpp"

#include "cli/reporter.hpp"

namespace halfcheck {

void note_inconclusive_cases(Report& report) {
  std::map<std::string, std::vector<std::string>> ids_by_reason;
  for (const OpResult& row : report.results) {
    for (const CaseResult& each : row.cases) {
      if (each.judgement.verdict == Verdict::inconclusive)
        ids_by_reason[each.judgement.reason].push_back(each.id);
    }
  }
  for (const auto& [reason, ids] : ids_by_reason)
    report.obstacles.emplace("inconclusive: " + first_few(ids) + ": " + reason,
                             Exit::nothing_judged);
}

}  // namespace halfcheck
