#pragma once

#include <functional>

#include "report/console.hpp"
#include "results/results.hpp"

namespace halfcheck {

// One case's work. It fills report.results[row].cases[slot], which already holds its id and replay.
struct Job {
  std::size_t row;
  std::size_t slot;
  double bytes;  // Of memory, at its peak.
  std::function<CaseResult()> run;
};

// Runs the jobs on all cores, and shows each row once it and those above it are done. A job that
// cannot run becomes a skip and one of the report's obstacles.
// `finish_row` may add to a row after its last job, before it is shown. A signal gives the console
// the report as it stands.
using FinishRow = std::function<void(std::size_t row, OpResult&)>;
void run_jobs(const std::vector<Job>& jobs, Report& report, Console& console,
              const FinishRow& finish_row = {});

}  // namespace halfcheck
