#include "run/program_record.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.hpp"

namespace halfcheck {
namespace {

constexpr std::size_t most_obstacles = 20;
constexpr std::size_t most_tests_named = 5;
constexpr const char* outside_kernels = "(host code)";

std::string with_test(const std::string& text, const std::string& test) {
  return test.empty() ? text : text + ", in " + test;
}

}  // namespace

void ProgramRecord::add(const LogEntry& entry) {
  using enum LogEntry::Kind;
  if (entry.kind == host_ops) frameworks_on_host_.insert(entry.text);
  if (entry.kind == cannot_run && obstacles_.size() < most_obstacles) obstacles_.insert(entry.text);
  if (entry.kind == idleness) why_idle_ = entry.text;
  if (entry.kind >= provenance || (entry.kind == cannot_run && entry.kernel.empty())) return;
  Kernel& kernel = kernels_[entry.kernel];
  if (entry.kind == launch) ++kernel.launches.count;
  if (entry.kind == cannot_run) ++kernel.not_run;
  if (entry.kind == note) kernel.notes.try_emplace(entry.key, with_test(entry.text, entry.test));
  if (entry.kind == coverage)
    (kernel.coverage ? *kernel.coverage : kernel.coverage.emplace()).include(entry.coverage);
  if (entry.kind != fault) return;
  ++kernel.launches.faults;
  Fault& same = kernel.faults[name_of(entry.cause) + (entry.key.empty() ? "" : "/" + entry.key)];
  if (same.count++ == 0) same.first = Judgement::failure(entry.cause, entry.text);
  if (!entry.test.empty() && std::ranges::count(same.tests, entry.test) == 0 &&
      same.tests.size() <= most_tests_named)
    same.tests.push_back(same.tests.size() < most_tests_named ? entry.test : "and more");
}

OpResult ProgramRecord::result_of(const std::string& name, const Kernel& kernel) {
  OpResult row{.op = name.empty() ? outside_kernels : name, .subject = "run"};
  row.launches = kernel.launches;
  for (const auto& [key, note] : kernel.notes) row.notes.push_back(note);
  for (const auto& [key, fault] : kernel.faults) {
    CaseResult& failed = row.cases.emplace_back(CaseResult{row.op + "/" + key, fault.first});
    if (fault.count > 1) failed.trace.push_back("it happened " + counted(fault.count, "time"));
    if (!fault.tests.empty()) failed.trace.push_back("in " + join(fault.tests));
  }
  if (kernel.launches.count > kernel.launches.faults + kernel.not_run)
    row.cases.push_back({row.op + "/launches"});
  if (name.empty() && row.cases.empty()) row.cases.push_back({row.op + "/calls"});
  if (kernel.not_run > 0)
    row.cases.push_back({row.op + "/not_run", Judgement::skipped("the emulator cannot run it")});
  return row;
}

void ProgramRecord::write_to(Report& report, const std::string& failure) const {
  report.backend.frameworks_on_host = {frameworks_on_host_.begin(), frameworks_on_host_.end()};
  for (const auto& [name, kernel] : kernels_) {
    report.results.push_back(result_of(name, kernel));
    if (kernel.coverage) report.code[name].include(*kernel.coverage);
  }
  const bool has_launched = std::ranges::any_of(
      kernels_, [](const auto& each) { return each.second.launches.count > 0; });
  std::set<std::string> obstacles = obstacles_;
  if (!has_launched && !why_idle_.empty()) obstacles.insert(why_idle_);
  for (const std::string& obstacle : obstacles)
    report.obstacles.emplace(obstacle, Exit::cannot_run);
  if (!has_launched && obstacles.empty())
    report.obstacles.emplace("no kernel was launched", Exit::nothing_judged);
  if (failure.empty()) return;
  // A command that was refused a kernel may have failed for that alone.
  const std::string reason = "the command " + failure;
  OpResult& row = report.results.emplace_back(
      OpResult{.op = "(command)", .subject = "run", .launches = Launches()});
  row.cases.push_back({"command", obstacles.empty() ? Judgement::failure(Cause::error, reason)
                                                    : Judgement::skipped(reason)});
}

}  // namespace halfcheck
