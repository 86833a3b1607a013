#include "report/wording.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/text.hpp"

namespace halfcheck {
namespace {

template <class Group>
void add_unjudged_cases(const Group& group, std::vector<std::string>& parts) {
  if (const auto n = group.count(Verdict::inconclusive))
    parts.push_back(grouped(n) + " inconclusive");
  if (const auto n = group.count(Verdict::skip)) parts.push_back(grouped(n) + " skipped");
}

}  // namespace

std::string brief(double number) {
  if (number >= 1000 && number < 1e6) return grouped(std::llround(number));
  return fmt::format("{:.3g}", number);
}

std::vector<std::string> remarks(const OpResult& result) {
  std::vector<std::string> parts;
  if (result.verdict() != Verdict::pass) parts.push_back(result.reason());
  if (result.verdict() != Verdict::skip) add_unjudged_cases(result, parts);
  if (const auto known = result.known_failures())
    parts.push_back(fmt::format("{} known: {}", grouped(known), result.known_failure));
  if (result.passed_unexpectedly())
    parts.push_back("UNEXPECTED PASS of a known failure: " + result.known_failure);
  const auto refusals = std::ranges::count_if(
      result.cases, [](const CaseResult& each) { return each.judgement.was_refused; });
  if (refusals > 0) parts.push_back(grouped(refusals) + " rightly refused");
  if (result.replaced > 0) parts.push_back(grouped(result.replaced) + " replaced to fit");
  if (result.accumulator) parts.push_back(result.accumulator->describe());
  if (!result.deterministic().value_or(true)) parts.emplace_back("not deterministic");
  if (result.verdict() == Verdict::pass && result.counts().ties_away > 0) {
    parts.emplace_back("some ties round away from zero");
  }
  return parts;
}

std::vector<std::string> failure_lines(const CaseResult& result) {
  const Judgement& judgement = result.judgement;
  std::vector<std::string> lines = {
      fmt::format("{} (cause: {})", judgement.reason, judgement.cause)};
  if (const std::optional<WrongElement>& worst = judgement.worst) {
    const bool has_range = worst->lowest_allowed < worst->highest_allowed;
    const auto text = [](double x) { return std::isnan(x) ? "nan" : fmt::format("{:.9g}", x); };
    lines.push_back(
        fmt::format("worst: out{} expected {} (bits {:#x}), got {} (bits {:#x}); bound: {}",
                    to_text(worst->index), text(worst->expected), worst->expected_bits,
                    text(worst->got), worst->got_bits,
                    has_range ? text(worst->lowest_allowed) + " to " + text(worst->highest_allowed)
                              : "exactly " + text(worst->lowest_allowed)));
  }
  for (const std::string& line : result.trace) lines.push_back("trace: " + line);
  if (!result.smallest_failing.empty()) lines.push_back("smallest: " + result.smallest_failing);
  if (!result.saved_as.empty()) lines.push_back("saved: " + result.saved_as);
  if (!result.replay.empty()) lines.push_back("replay: " + result.replay);
  return lines;
}

std::vector<const CaseResult*> telling_failures(const OpResult& result) {
  std::set<std::string> causes;
  std::vector<const CaseResult*> failures;
  for (const CaseResult& each : result.cases) {
    if (each.is_new_failure() && causes.insert(each.judgement.cause).second) {
      failures.push_back(&each);
    }
  }
  return failures;
}

std::string summary(const Report& report) {
  const std::int64_t known = report.known_failures();
  const std::int64_t failed = report.count(Verdict::fail) - known;
  const std::int64_t judged = failed + report.count(Verdict::pass);
  std::vector<std::string> parts = {
      failed > 0 ? fmt::format("{} of {} failed", grouped(failed), counted(judged, "case"))
                 : counted(judged, "case") + " passed"};
  if (known > 0) parts.push_back(counted(known, "known failure"));
  if (const auto n = std::ranges::count_if(report.results, &OpResult::passed_unexpectedly))
    parts.push_back(counted(n, "known failure") + " passed unexpectedly");
  add_unjudged_cases(report, parts);
  if (report.shard)
    parts.push_back(fmt::format("in shard {} of {}", report.shard->index, report.shard->count));
  if (!report.baseline.empty()) parts.push_back("against the baseline " + report.baseline);
  if (report.is_incomplete) parts.emplace_back("incomplete");
  parts.push_back(report.backend.describe());
  return join(parts);
}

}  // namespace halfcheck
