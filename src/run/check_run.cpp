#include "run/check_run.hpp"

#include <set>

#include "diagnose/accumulator_probe.hpp"
#include "diagnose/diagnosis.hpp"
#include "diagnose/tracing.hpp"
#include "ops/assess.hpp"
#include "report/demands.hpp"
#include "run/memory.hpp"
#include "run/runner.hpp"
#include "run/trial.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// A saved case's name tells only its inputs, so a later check of those inputs gets a subfolder.
std::filesystem::path failure_folder(const Group& group, const std::filesystem::path& root) {
  if (root.empty()) return root;
  const std::filesystem::path folder =
      group.ordinal == 1 ? root : root / std::to_string(group.ordinal);
  create_folder(folder);
  return folder;
}

void add_row(const Group& group, const RunOptions& options, ProbeLog& probes, Report& report,
             std::vector<Job>& jobs) {
  const std::string replay = options.replay_prefix(group);
  OpResult row{.op = group.op->name,
               .dtype = name_of(group.dtype),
               .subject = group.subject->name(),
               .contract = describe_contract(*group.op, group.contract),
               .seed = group.seed,
               .why_no_cases = group.why_no_cases,
               .replaced = group.replaced,
               .known_failure = group.policy.known_failure.reason,
               .position = group.position,
               .cases_elsewhere = group.cases_elsewhere,
               .min_judged = group.policy.min_judged};
  const TrialOptions trial{failure_folder(group, options.failure_folder),
                           group.policy.deterministic, options.is_timed, &probes};
  for (const PlannedCase& planned : group.cases) {
    const auto run = [&, trial] {
      return try_case(planned.recipe, *group.subject, group.contract, group.seed, trial);
    };
    if (planned.skip_reason.empty()) {
      jobs.push_back({report.results.size(), row.cases.size(),
                      memory_estimate(planned.recipe, *group.subject), run});
    }
    const std::string id = planned.recipe.id();
    row.cases.push_back({.id = id,
                         .judgement = Judgement::skipped(
                             planned.skip_reason.empty() ? not_run : planned.skip_reason),
                         .replay = replay + shell_word(id),
                         .position = planned.position});
  }
  report.results.push_back(std::move(row));
}

// Each step of a search would wait out the same time limit, or start the subject again.
bool is_slow_to_repeat(const Judgement& failure) {
  return failure.cause == Cause::hang || failure.cause == Cause::crash ||
         failure.cause == Cause::error || failure.cause == Cause::bad_answer;
}

bool is_all_nan(const Judgement& failure) {
  return failure.counts.nan > 0 && failure.counts.nan == failure.counts.elements;
}

void investigate(const Group& group, const RunOptions& options, const ProbeLog& probes,
                 OpResult& row) {
  std::vector<Case> completed;
  for (std::size_t i = 0; i < group.cases.size(); ++i) {
    const Judgement& judgement = row.cases[i].judgement;
    if (judgement.errors && !judgement.was_refused) completed.push_back(group.cases[i].recipe);
  }
  row.accumulator = probes.narrowest(measure_accumulator(completed, *group.subject, group.seed));
  withdraw_guesses(row);
  for (const std::string& name : group.subject->unjudged_scratch(*group.op))
    row.unjudged_scratch.insert(name);
  const Traced unless_all = options.names_cases ? Traced::failures : Traced::first_failures;
  RowRun run{group.subject, group.contract, group.seed};
  for (const PlannedCase& planned : group.cases) run.cases.push_back(&planned.recipe);
  trace_row(run, options.traces_all ? Traced::all : unless_all, row);
  // A kernel that adds to the poison gives NaN whatever its inputs.
  const bool reads_poison =
      group.choice.kind == SubjectChoice::Kind::kernel &&
      2 * std::ranges::count_if(row.cases, is_all_nan, &CaseResult::judgement) >
          std::ssize(row.cases);
  std::set<std::pair<Cause, std::string>> kinds;
  for (std::size_t i = 0; i < group.cases.size(); ++i) {
    const Case& recipe = group.cases[i].recipe;
    CaseResult& result = row.cases[i];
    if (result.judgement.verdict != Verdict::fail) continue;
    if (const KnownFailure& known = group.policy.known_failure;
        known.covers(result.id, result.judgement))
      result.known_failure = known.reason;
    if (!result.is_new_failure() || !kinds.insert(result.kind_of_failure()).second) continue;
    if (reads_poison && is_all_nan(result.judgement))
      result.judgement.remarks.emplace_back(
          R"(a kernel that adds to its output needs "out_starts_as": "zeros")");
    if (is_slow_to_repeat(result.judgement) || recipe.must_be_refused() ||
        recipe.byte_count() > 1 << 24)
      continue;
    const std::string smallest = shrink(recipe, *group.subject, group.contract, group.seed).id();
    if (smallest != result.id) result.smallest_failing = smallest;
  }
}

}  // namespace

void run_plan(const Plan& plan, const RunOptions& options, Report& report, Console& console) {
  std::vector<Job> jobs;
  std::vector<ProbeLog> probes(plan.groups.size());
  for (std::size_t i = 0; i < probes.size(); ++i)
    add_row(plan.groups[i], options, probes[i], report, jobs);
  run_jobs(jobs, report, console, [&](std::size_t group, OpResult& row) {
    investigate(plan.groups[group], options, probes[group], row);
  });
  note_unmet(plan.demands, report);
}

}  // namespace halfcheck
