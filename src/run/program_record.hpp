#pragma once

#include <map>
#include <set>
#include <string>

#include "results/results.hpp"
#include "runtime/run_log.hpp"

namespace halfcheck {

// Gathers what the processes of `halfcheck run` have logged into a result for each kernel.
class ProgramRecord {
 public:
  void add(const LogEntry& entry);
  // `failure` says how the command ended, unless it exited with 0.
  void write_to(Report& report, const std::string& failure) const;

 private:
  struct Fault {
    Judgement first;
    std::int64_t count = 0;
    std::vector<std::string> tests;
  };
  struct Kernel {
    Launches launches;
    std::map<std::string, Fault> faults;       // By cause and source line.
    std::map<std::string, std::string> notes;  // By their keys.
    std::int64_t not_run = 0;
    std::optional<Coverage> coverage;
  };

  static OpResult result_of(const std::string& name, const Kernel& kernel);

  std::map<std::string, Kernel> kernels_;  // What happened outside any is under "".
  std::set<std::string> obstacles_;
  std::set<std::string> frameworks_on_host_;
  std::string why_idle_;
};

}  // namespace halfcheck
