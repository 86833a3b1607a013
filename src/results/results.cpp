#include "results/results.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.hpp"

namespace halfcheck {
namespace {

Verdict verdict_of(const CaseResult& result) { return result.judgement.verdict; }

template <class Group>
Verdict overall(const Group& group) {
  for (const Verdict verdict : {Verdict::fail, Verdict::pass, Verdict::inconclusive}) {
    if (group.count(verdict) > 0) return verdict;
  }
  return Verdict::skip;
}

}  // namespace

bool Accumulator::tells_more_than(const Accumulator& other) const {
  const auto rank = [](const Accumulator& found) {
    return found.kind == Kind::at_least ? 100 - found.bits : found.bits;
  };
  return rank(*this) < rank(other);
}

std::string Accumulator::describe() const {
  if (kind == Kind::at_least) {
    const char* wider_than = bits > 24 ? "f32" : bits > 11 ? "f16" : "bf16";
    return fmt::format("accumulates in at least {} bits: wider than {}", bits, wider_than);
  }
  static const std::map<int, std::string> types = {
      {8, ": bf16"}, {11, ": f16"}, {14, ": fp8 tensor cores"}, {24, ": f32"}};
  return fmt::format("accumulates in {}{} bits{}", kind == Kind::about ? "about " : "", bits,
                     types.contains(bits) ? types.at(bits) : "");
}

std::string CaseResult::failure_label() const {
  const auto [cause, output] = kind_of_failure();
  return name_of(cause) + (output.empty() ? "" : " in " + output);
}

std::optional<OutputSummary> CaseResult::summary_of(std::string_view output) const {
  const Judgement& all = judgement;
  if (all.outputs.empty() && output == "out")
    return OutputSummary{"out", all.verdict, all.errors, all.counts, all.histogram, output_hash};
  const auto found = std::ranges::find(all.outputs, output, &OutputSummary::name);
  return found == all.outputs.end() ? std::nullopt : std::optional(*found);
}

Verdict OpResult::verdict() const {
  const Verdict outcome = overall(*this);
  if (outcome != Verdict::pass) return outcome;
  if (!is_under_judged()) return undecided_outputs().empty() ? outcome : Verdict::inconclusive;
  // A subject may answer the empty cases of a dtype that it lacks.
  const auto shows_nothing = [](const CaseResult& each) {
    return verdict_of(each) == Verdict::skip || each.is_empty_pass();
  };
  return std::ranges::all_of(cases, shows_nothing) ? Verdict::skip : Verdict::inconclusive;
}

bool OpResult::is_under_judged() const {
  const auto at_best =
      static_cast<double>(count(Verdict::pass) + count(Verdict::fail) + cases_elsewhere);
  return !cases.empty() &&
         at_best / static_cast<double>(std::ssize(cases) + cases_elsewhere) < min_judged;
}

std::string OpResult::judged_share() const {
  const std::int64_t judged = count(Verdict::pass) + count(Verdict::fail);
  return fmt::format("only {} of {} {} judged", grouped(judged), counted(std::ssize(cases), "case"),
                     judged == 1 ? "was" : "were");
}

std::string OpResult::reason() const {
  const Verdict outcome = verdict();
  if (outcome == Verdict::pass) return "";
  if (cases.empty()) return why_no_cases;
  if (outcome == Verdict::inconclusive && count(Verdict::pass) > 0)
    return is_under_judged() ? judged_share() : "no case could decide " + join(undecided_outputs());
  if (outcome != Verdict::fail)
    return std::ranges::find(cases, outcome, verdict_of)->judgement.reason;
  if (launches) {
    std::set<std::string> kinds;
    for (const CaseResult& result : cases) kinds.insert(result.failure_label());
    kinds.erase("");
    return launches->faults == 0 ? cases.front().judgement.reason
                                 : join({kinds.begin(), kinds.end()});
  }
  std::map<std::string, int> causes;
  for (const CaseResult& result : cases) {
    if (verdict_of(result) == Verdict::fail) ++causes[result.failure_label()];
  }
  std::vector<std::string> parts;
  parts.reserve(causes.size());
  for (const auto& [cause, times] : causes) parts.push_back(fmt::format("{} {}", times, cause));
  return fmt::format("{} of {} failed: {}", count(outcome), counted(std::ssize(cases), "case"),
                     join(parts));
}

std::int64_t OpResult::count(Verdict verdict) const {
  return std::ranges::count(cases, verdict, verdict_of);
}

std::optional<Errors> OpResult::errors() const {
  std::optional<Errors> all;
  for (const CaseResult& result : cases) {
    if (!result.judgement.errors) continue;
    if (!all) all.emplace();
    all->include(*result.judgement.errors);
  }
  return all;
}

Counts OpResult::counts() const {
  Counts all;
  for (const CaseResult& result : cases) all.include(result.judgement.counts);
  return all;
}

Histogram OpResult::histogram() const {
  Histogram all;
  for (const CaseResult& result : cases) all.include(result.judgement.histogram);
  return all;
}

std::vector<OutputSummary> OpResult::outputs() const {
  constexpr std::array by_weight = {Verdict::fail, Verdict::pass, Verdict::inconclusive,
                                    Verdict::skip};
  std::vector<OutputSummary> all;
  for (const CaseResult& result : cases) {
    if (result.is_empty_pass()) continue;
    for (const OutputSummary& each : result.judgement.outputs) {
      auto slot = std::ranges::find(all, each.name, &OutputSummary::name);
      if (slot == all.end()) slot = all.insert(slot, {each.name, Verdict::skip});
      slot->verdict =
          *std::ranges::find_first_of(by_weight, std::array{slot->verdict, each.verdict});
      slot->counts.include(each.counts);
      slot->histogram.include(each.histogram);
      if (each.errors)
        (slot->errors ? *slot->errors : slot->errors.emplace()).include(*each.errors);
    }
  }
  return all;
}

std::vector<std::string> OpResult::undecided_outputs() const {
  std::vector<std::string> names;
  if (cases_elsewhere > 0) return names;
  for (const OutputSummary& each : outputs()) {
    if (each.verdict != Verdict::pass && each.verdict != Verdict::fail) names.push_back(each.name);
  }
  return names;
}

std::int64_t OpResult::known_failures() const {
  return count(Verdict::fail) - std::ranges::count_if(cases, &CaseResult::is_new_failure);
}

bool OpResult::passed_unexpectedly() const {
  const auto has_run = [](const CaseResult& each) { return each.judgement.reason != not_run; };
  return !known_failure.empty() && !position && verdict() == Verdict::pass &&
         std::ranges::all_of(cases, has_run);
}

std::optional<bool> OpResult::deterministic() const {
  std::optional<bool> all;
  for (const CaseResult& result : cases) {
    if (result.deterministic) all = all.value_or(true) && *result.deterministic;
  }
  return all;
}

bool CommandRecord::differs_in_kind_of_device(const CommandRecord& other) const {
  const auto is_cpu = [](const std::string& name) {
    return lowercase(name).find("cpu") != std::string::npos;
  };
  return !device.empty() && !other.device.empty() && is_cpu(device) != is_cpu(other.device);
}

std::string CommandRecord::describe() const {
  const std::string said = join(split(framework + " " + version + "\n" + device, '\n'));
  return said.empty() ? fmt::format("`{}`", command) : fmt::format("`{}` ({})", command, said);
}

std::string Backend::describe() const {
  if (kind == "exec") return "by " + name;
  std::string text = arch.empty() ? "on " + name : fmt::format("on {} ({})", name, arch);
  if (kind == "emulator") text = fmt::format("on the PTX emulator as {}, not on a GPU", arch);
  if (!frameworks_on_host.empty())
    text += fmt::format(" (the ops of {} itself ran on the CPU)", join(frameworks_on_host));
  for (const CommandRecord& each : commands) text += ", and by " + each.describe();
  return text;
}

std::int64_t Report::count(Verdict verdict) const {
  std::int64_t total = 0;
  for (const OpResult& result : results) total += result.count(verdict);
  return total;
}

std::string Report::halfcheck_version() { return HALFCHECK_VERSION; }

std::int64_t Report::known_failures() const {
  std::int64_t total = 0;
  for (const OpResult& result : results) total += result.known_failures();
  return total;
}

Exit Report::exit_code() const {
  if (count(Verdict::fail) > known_failures()) return Exit::failed;
  Exit lowest = Exit::nothing_judged;
  for (const auto& obstacle : obstacles) lowest = std::min(lowest, obstacle.second);
  return obstacles.empty() && count(Verdict::pass) + known_failures() > 0 ? Exit::passed : lowest;
}

Verdict Report::verdict() const {
  Verdict outcome = overall(*this);
  if (outcome == Verdict::fail && exit_code() != Exit::failed) outcome = Verdict::pass;
  return outcome == Verdict::pass && !obstacles.empty() ? Verdict::inconclusive : outcome;
}

std::string Report::reason() const {
  if (exit_code() == Exit::passed) return "";
  if (exit_code() == Exit::failed)
    return counted(count(Verdict::fail) - known_failures(), "case") + " failed";
  const auto worst =
      std::ranges::min_element(obstacles, {}, [](const auto& entry) { return entry.second; });
  return worst == obstacles.end() ? "nothing was judged" : worst->first;
}

}  // namespace halfcheck
