#include "cli/commands.hpp"
#include "cli/reporter.hpp"
#include "cli/workbench.hpp"
#include "run/memory.hpp"
#include "run/plan.hpp"
#include "run/runner.hpp"
#include "run/trial.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

template <class T>
void agree(std::optional<T>& so_far, const std::optional<T>& next, const std::string& complaint) {
  if (so_far && next && so_far != next) throw InputError(complaint);
  if (next) so_far = next;
}

// Also fills in the device settings that the flags left open.
std::vector<Check> read_specs(CheckOptions& options) {
  Spec all;
  for (const std::filesystem::path& path : options.specs) {
    const Spec spec = read_spec(path);
    all.checks = joined(all.checks, spec.checks);
    const std::string differs = path.string() + " asks for another device than an earlier spec";
    if (!options.device.backend) agree(all.backend, spec.backend, differs);
    if (!options.device.arch) agree(all.arch, spec.arch, differs);
  }
  if (all.backend) options.device.backend = all.backend;
  if (all.arch) options.device.arch = all.arch;
  return all.checks;
}

// All that a case's replay needs but its id. A spec's settings become flags, so it stands alone.
std::string replay_prefix(const std::string& program, const Group& group, const Workbench& bench) {
  std::vector<std::string> words = joined({program}, bench.device_flags());
  const auto add = [&](const std::string& flag, const auto& value) {
    words.insert(words.end(), {flag, fmt::format("{}", value)});
  };
  if (group.choice != SubjectChoice{}) {
    constexpr std::array flags = {"--impl", "--kernel", "--exec"};
    add(flags.at(static_cast<std::size_t>(group.choice.kind)), group.choice.text);
  }
  if (const auto declared = group.contract.declarations(); !declared.empty())
    add("--contract", join(declared, ","));
  const Tolerance& tolerance = group.contract.tolerance;
  if (tolerance.max_ulp) add("--max-ulp", *tolerance.max_ulp);
  if (tolerance.rtol) add("--rtol", *tolerance.rtol);
  if (tolerance.atol) add("--atol", *tolerance.atol);
  add("--seed", group.seed);
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ") + " --case ";
}

void add_row(const Group& group, const std::string& replay, Report& report,
             std::vector<Job>& jobs) {
  OpResult row{.op = group.op->name,
               .dtype = name_of(group.dtype),
               .subject = group.subject->name(),
               .contract = group.contract.describe(),
               .seed = group.seed,
               .why_no_cases = group.why_no_cases};
  for (const PlannedCase& planned : group.cases) {
    if (planned.skip_reason.empty()) {
      jobs.push_back(
          {report.results.size(), row.cases.size(), memory_estimate(planned.recipe),
           [&] { return try_case(planned.recipe, *group.subject, group.contract, group.seed); }});
    }
    const std::string id = planned.recipe.id();
    row.cases.push_back({.id = id,
                         .judgement = Judgement::skipped(planned.skip_reason),
                         .replay = replay + shell_word(id)});
  }
  report.results.push_back(std::move(row));
}

}  // namespace

Exit check_command(CheckOptions options) {
  const std::vector<Check> checks = read_specs(options);
  return with_reports(options.report, [&](Report& report, Console& console) {
    Workbench bench(options.device);
    const Plan plan =
        make_plan(checks, options.selection,
                  [&](const SubjectChoice& choice) -> Subject& { return bench.subject(choice); });
    report.backend = bench.backend();
    std::vector<Job> jobs;
    for (const Group& group : plan.groups) {
      add_row(group, replay_prefix(report.command.front(), group, bench), report, jobs);
    }
    run_jobs(jobs, report, console);
    report.backend = bench.backend();  // By now, commands have said what they run on.
    for (const std::string& unmet : unmet_demands(plan, report.results)) {
      report.obstacles.emplace(unmet, Exit::nothing_judged);
    }
  });
}

}  // namespace halfcheck
