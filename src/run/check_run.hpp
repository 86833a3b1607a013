#pragma once

#include <filesystem>
#include <functional>

#include "report/console.hpp"
#include "run/plan.hpp"

namespace halfcheck {

struct RunOptions {
  // A shell command that runs a group's case, up to the id.
  std::function<std::string(const Group&)> replay_prefix;
  std::filesystem::path failure_folder;  // Where to save failed cases, if anywhere.
  bool traces_all = false;               // On the emulator, passing cases too.
  bool names_cases = false;              // By --case, so every failure is traced.
  bool is_timed = false;
};

// Runs every case of the plan into the report. For each row it then measures the accumulator, and
// shrinks the first failure of each cause.
void run_plan(const Plan& plan, const RunOptions& options, Report& report, Console& console);

}  // namespace halfcheck
