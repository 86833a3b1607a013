#include "cli/commands.hpp"
#include "cli/replay.hpp"
#include "cli/reporter.hpp"
#include "cli/workbench.hpp"
#include "run/check_run.hpp"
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
  words = joined(words, contract_flags(group.contract));
  add("--seed", group.seed);
  return shell_command(words) + " --case ";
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
    if (!options.failure_folder.empty())
      std::filesystem::create_directories(options.failure_folder);
    const auto replay = [&](const Group& group) {
      return replay_prefix(report.command.front(), group, bench);
    };
    run_plan(plan, {replay, options.failure_folder}, report, console);
    report.backend = bench.backend();  // A command names its framework only in its answers.
  });
}

}  // namespace halfcheck
