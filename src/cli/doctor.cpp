#include <thread>

#include "cli/adapters.hpp"
#include "cli/commands.hpp"
#include "cli/workbench.hpp"
#include "device/cuda/cuda_device.hpp"
#include "run/trial.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

void print_fact(std::string_view name, const std::string& fact) {
  fmt::print("{:<14}{}\n", name, with_margin(fact));
}

}  // namespace

// Ends by running one real case on the default device, so its exit code says whether a check can.
Exit doctor_command() {
  print_fact("halfcheck", HALFCHECK_VERSION);
  print_fact("files", adapters_folder().parent_path());
  print_fact("adapters", adapters_folder());
  print_fact("CPU threads", std::to_string(std::thread::hardware_concurrency()));
  for (const auto& [name, fact] : describe_cuda()) print_fact(name, fact);
  try {
    Workbench bench({});
    const Case trial = Case::parse("dot/f16/cancelling/n=4099");
    const Judgement judgement = try_case(trial, bench.subject({}), {}, 1).judgement;
    print_fact("default", "kernels run " + bench.backend().describe());
    print_fact("trial", fmt::format("{}: {}{}{}", trial.id(), name_of(judgement.verdict),
                                    judgement.reason.empty() ? "" : ", ", judgement.full_reason()));
    return judgement.verdict == Verdict::pass ? Exit::passed : Exit::cannot_run;
  } catch (const CannotRun& error) {
    print_fact("default", fmt::format("cannot run kernels: {}", error.what()));
    return Exit::cannot_run;
  }
}

}  // namespace halfcheck
