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

std::vector<const CaseResult*> partial_passes(const Report& report) {
  std::vector<const CaseResult*> cases;
  for (const OpResult& row : report.results) {
    for (const CaseResult& each : row.cases) {
      if (each.passed_in_part()) cases.push_back(&each);
    }
  }
  return cases;
}

// Each file's lines among `chosen`. Those with no other code between them become a range.
std::map<std::string, std::vector<std::string>> ranges_by_file(
    const std::vector<Coverage::Line>& chosen, const Coverage::Marks& code) {
  const auto are_apart = [&](const Coverage::Line& line, const Coverage::Line& next) {
    const auto after = code.upper_bound(line);
    return line.file != next.file || after == code.end() || after->first != next;
  };
  std::map<std::string, std::vector<std::string>> ranges;
  for (auto first = chosen.begin(); first != chosen.end();) {
    const auto last =
        std::min(std::adjacent_find(first, chosen.end(), are_apart), chosen.end() - 1);
    ranges[first->file].push_back(first == last
                                      ? std::to_string(first->number)
                                      : fmt::format("{}-{}", first->number, last->number));
    first = last + 1;
  }
  return ranges;
}

std::string lines_phrase(const std::vector<std::string>& ranges) {
  constexpr std::int64_t most = 30;
  const bool is_one = ranges.size() == 1 && ranges.front().find('-') == std::string::npos;
  const std::int64_t shown = std::min(most, std::ssize(ranges));
  return (is_one ? "line " : "lines ") + join({ranges.begin(), ranges.begin() + shown}) +
         (shown < std::ssize(ranges) ? " and more, which the JSON report lists" : "");
}

std::string program_summary(const Report& report) {
  Launches all;
  std::int64_t kernels = 0;
  std::vector<std::string> parts(1);
  for (const OpResult& row : report.results) {
    const Launches own = row.launches.value_or(Launches());
    all = {all.count + own.count, all.faults + own.faults};
    kernels += own.count > 0 ? 1 : 0;
    if (own.count + own.faults == 0 && row.verdict() != Verdict::pass)
      parts.push_back(row.reason());
  }
  parts[0] = fmt::format(
      "{} in {} {} of {}", all.faults == 0 ? "no fault" : counted(all.faults, "fault"),
      grouped(all.count), all.count == 1 ? "launch" : "launches", counted(kernels, "kernel"));
  if (report.is_incomplete) parts.emplace_back("incomplete");
  parts.push_back(report.backend.describe());
  return join(parts);
}

}  // namespace

std::string verdict_word(Verdict verdict, const Report& report) {
  return verdict == Verdict::pass && report.only_measures ? "measured" : name_of(verdict);
}

std::vector<std::string> why_not_judged(const Report& report) {
  if (report.is_of_program) return {};  // Its obstacles tell.
  struct Tally {
    std::int64_t cases = 0;
    std::vector<const OpResult*> rows;
  };
  using Reason = std::pair<Verdict, std::string_view>;
  std::map<Reason, Tally> tallies;
  for (const OpResult& row : report.results) {
    for (const CaseResult& each : row.cases) {
      const Verdict verdict = each.judgement.verdict;
      if (verdict != Verdict::skip && verdict != Verdict::inconclusive) continue;
      Tally& tally = tallies[{verdict, first_line(each.judgement.reason)}];
      ++tally.cases;
      if (tally.rows.empty() || tally.rows.back() != &row) tally.rows.push_back(&row);
    }
  }
  std::vector<std::pair<Reason, Tally>> sorted(tallies.begin(), tallies.end());
  std::ranges::stable_sort(sorted, std::greater(),
                           [](const auto& each) { return each.second.cases; });
  constexpr std::int64_t most = 10;
  std::vector<std::string> lines;
  for (const auto& [reason, tally] : sorted) {
    if (std::ssize(lines) == most) {
      lines.push_back(counted(std::ssize(sorted) - most, "rarer reason") +
                      ", which --verbose and the JSON report list");
      break;
    }
    const std::int64_t others = std::ssize(tally.rows) - 1;
    lines.push_back(fmt::format("{} {} in {} {}{}: {}", counted(tally.cases, "case"),
                                reason.first == Verdict::skip ? "skipped" : "inconclusive",
                                tally.rows.front()->op, tally.rows.front()->dtype,
                                others > 0 ? " and " + counted(others, "more row") : "",
                                reason.second));
  }
  if (const std::vector<const CaseResult*> partial = partial_passes(report); !partial.empty()) {
    lines.push_back(fmt::format("part of {} that passed, such as {}: {}",
                                counted(std::ssize(partial), "case"), partial.front()->id,
                                partial.front()->judgement.reason));
  }
  return lines;
}

std::vector<std::string> never_ran(const Report& report) {
  if (report.shard && report.shard->count > 1) return {};
  const char* const trial = report.is_of_program ? "launch" : "case";
  std::vector<std::string> lines;
  for (const auto& [manifest, code] : report.code) {
    if (!code.coverage) continue;
    const Coverage& seen = *code.coverage;
    for (const auto& [file, ranges] : ranges_by_file(seen.unreached_lines(), seen.lines)) {
      lines.push_back(
          fmt::format("{} ({}): no {} reached {}", file, manifest, trial, lines_phrase(ranges)));
    }
    for (const auto& [file, ranges] : ranges_by_file(seen.unrepeated_loops(), {})) {
      lines.push_back(fmt::format("{} ({}): no {} repeated the loop{} at {}", file, manifest, trial,
                                  ranges.size() == 1 ? "" : "s", lines_phrase(ranges)));
    }
  }
  return lines;
}

std::string brief(double number) {
  if (number >= 1000 && number < 1e6) return grouped(std::llround(number));
  return fmt::format("{:.3g}", number);
}

std::vector<std::string> remarks(const OpResult& result) {
  std::vector<std::string> parts;
  if (result.verdict() != Verdict::pass) parts.push_back(result.reason());
  if (result.launches) {
    if (const std::int64_t count = result.launches->count)
      parts.push_back(count == 1 ? "1 launch" : grouped(count) + " launches");
    parts.insert(parts.end(), result.notes.begin(), result.notes.end());
    std::erase(parts, "");
    return parts;
  }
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
  const std::vector<OutputSummary> outputs = result.outputs();
  std::int64_t at_steps = outputs.empty() ? result.counts().at_steps : 0;
  for (const OutputSummary& each : outputs) at_steps += each.counts.at_steps;
  if (at_steps > 0) parts.push_back(counted(at_steps, "element") + " with two right answers");
  return parts;
}

std::string output_named_by(const Judgement& judgement) {
  return judgement.output.empty() ? "out" : judgement.output;
}

std::vector<std::string> output_lines(const OpResult& result) {
  std::vector<std::string> lines;
  for (const OutputSummary& each : result.outputs()) {
    std::string& line = lines.emplace_back(each.name + ": " + name_of(each.verdict));
    if (each.errors) {
      line += fmt::format(", {} ULP, {} of its bound", brief(each.errors->max_ulp),
                          brief(each.errors->over_bound));
    }
  }
  return lines;
}

std::vector<std::string> failure_lines(const CaseResult& result) {
  const Judgement& judgement = result.judgement;
  std::vector<std::string> lines = {
      fmt::format("{} (cause: {})", judgement.full_reason(), name_of(judgement.cause))};
  if (const std::optional<WrongElement>& worst = judgement.worst) {
    const bool has_range = worst->lowest_allowed < worst->highest_allowed;
    const auto text = [](double x) { return std::isnan(x) ? "nan" : fmt::format("{:.9g}", x); };
    lines.push_back(
        fmt::format("worst: {}{} expected {} (bits {:#x}), got {} (bits {:#x}); bound: {}",
                    output_named_by(judgement), to_text(worst->index), text(worst->expected),
                    worst->expected_bits, text(worst->got), worst->got_bits,
                    has_range ? text(worst->lowest_allowed) + " to " + text(worst->highest_allowed)
                              : "exactly " + text(worst->lowest_allowed)));
  }
  std::vector<std::string> others;
  for (const OutputSummary& each : judgement.outputs) {
    if (each.verdict == Verdict::fail && each.name != judgement.output) others.push_back(each.name);
  }
  if (!others.empty()) lines.push_back("also wrong: " + join(others));
  for (const std::string& line : result.trace) lines.push_back("trace: " + line);
  if (!result.smallest_failing.empty()) lines.push_back("smallest: " + result.smallest_failing);
  if (!result.saved_as.empty()) lines.push_back("saved: " + result.saved_as);
  if (!result.replay.empty()) lines.push_back("replay: " + result.replay);
  return lines;
}

std::vector<const CaseResult*> telling_failures(const OpResult& result) {
  std::set<std::pair<Cause, std::string>> kinds;
  std::vector<const CaseResult*> failures;
  for (const CaseResult& each : result.cases) {
    if (each.is_new_failure() && (kinds.insert(each.kind_of_failure()).second || result.launches)) {
      failures.push_back(&each);
    }
  }
  return failures;
}

std::string summary(const Report& report) {
  if (report.is_of_program) return program_summary(report);
  const std::int64_t known = report.known_failures();
  const std::int64_t failed = report.count(Verdict::fail) - known;
  const std::int64_t judged = failed + report.count(Verdict::pass);
  std::vector<std::string> parts = {
      failed > 0 ? fmt::format("{} of {} failed", grouped(failed), counted(judged, "case"))
                 : counted(judged, "case") +
                       (report.only_measures ? " measured, with no limit to pass" : " passed")};
  if (const auto n = std::ssize(partial_passes(report)))
    parts.push_back(grouped(n) + " judged only in part");
  if (known > 0) parts.push_back(counted(known, "known failure"));
  if (const auto n = std::ranges::count_if(report.results, &OpResult::passed_unexpectedly))
    parts.push_back(counted(n, "known failure") + " passed unexpectedly");
  add_unjudged_cases(report, parts);
  std::int64_t replaced = 0;
  for (const OpResult& row : report.results) replaced += row.replaced;
  if (replaced > 0) parts.push_back(grouped(replaced) + " replaced to fit");
  std::set<std::string> scratch;
  for (const OpResult& row : report.results)
    scratch.insert(row.unjudged_scratch.begin(), row.unjudged_scratch.end());
  if (!scratch.empty()) {
    parts.push_back(
        fmt::format("scratch unjudged ({}: written and never read)", fmt::join(scratch, ", ")));
  }
  if (report.shard)
    parts.push_back(fmt::format("in shard {} of {}", report.shard->index, report.shard->count));
  if (!report.baseline.empty()) parts.push_back("against the baseline " + report.baseline);
  if (report.is_incomplete) parts.emplace_back("incomplete");
  parts.push_back(report.backend.describe());
  return join(parts);
}

}  // namespace halfcheck
