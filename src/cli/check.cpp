#include "cli/commands.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "cli/workbench.hpp"
#include "run/check_run.hpp"
#include "run/sharding.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

template <class T>
void agree(std::optional<T>& so_far, const std::optional<T>& next, const std::string& complaint) {
  if (so_far && next && so_far != next) throw InputError(complaint);
  if (next) so_far = next;
}

// Fills in the device settings that the flags left open.
void take_device_from_specs(CheckOptions& options) {
  Spec all;
  for (const Spec& spec : options.specs) {
    const std::string differs =
        spec.path.string() + " asks for another device than an earlier spec";
    if (!options.device.backend) agree(all.backend, spec.backend, differs);
    if (!options.device.arch) agree(all.arch, spec.arch, differs);
  }
  if (all.backend) options.device.backend = all.backend;
  if (all.arch) options.device.arch = all.arch;
}

// All that a case's replay needs but its id. A spec's settings become flags, so it stands alone.
std::string replay_prefix(const std::string& program, const Group& group, const Workbench& bench) {
  std::vector<std::string> words = joined({program}, bench.device_flags());
  const auto add = [&](const std::string& flag, const auto& value) {
    words.insert(words.end(), {flag, fmt::format("{}", value)});
  };
  if (!group.choice.is_impl("builtin")) {
    constexpr std::array flags = {"--impl", "--kernel", "--exec"};
    add(flags.at(static_cast<std::size_t>(group.choice.kind)), group.choice.text);
  }
  if (group.choice.cublas != CublasOptions()) add("--cublas", group.choice.cublas.text());
  words = joined(words, judging_flags(*group.op, group.contract));
  if (group.policy.deterministic) words.emplace_back("--deterministic");
  add("--seed", group.seed);
  return shell_command(words) + " --case ";
}

}  // namespace

std::vector<Check> CheckOptions::checks() const {
  std::vector<Check> all;
  for (const Spec& spec : specs) all = joined(std::move(all), spec.checks);
  return all;
}

Exit check_command(CheckOptions options) {
  take_device_from_specs(options);
  return with_reports(options.report, [&](Report& report, Console& console) {
    Workbench bench(options.device, options.selection.known_ops);
    Plan plan =
        make_plan(options.checks(), options.selection,
                  [&](const SubjectChoice& choice) -> Subject& { return bench.subject(choice); });
    report.backend = bench.backend();
    bench.record_digests(report);
    if (const std::optional<Shard>& wanted = options.shard) {
      const std::string settings =
          fmt::format("{} {}", options.device.unfused, options.device.worst_approximations);
      report.shard = keep_shard(plan, wanted->index, wanted->count, settings);
    }
    const auto replay = [&](const Group& group) {
      return replay_prefix(report.command.front(), group, bench);
    };
    if (options.is_timed) console.expect_times();
    run_plan(plan,
             {replay, options.failure_folder, options.traces_all, !options.selection.cases.empty(),
              options.is_timed},
             report, console);
    report.backend = bench.backend();  // A command names its framework only in its answers.
    bench.record_coverage(report);
  });
}

}  // namespace halfcheck
