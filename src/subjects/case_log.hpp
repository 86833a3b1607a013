#pragma once

#include <optional>
#include <set>
#include <string>

#include "runtime/run_log.hpp"

namespace halfcheck {

// What the emulator within a command has said, if the command has used it.
class CaseLog {
 public:
  // Of one request.
  struct Events {
    std::optional<LogEntry> obstacle;  // The first fault, or else what could not be run.
    Provenance stored;

    // Throws KernelFault or CannotRun.
    void throw_obstacle() const;
  };

  struct Totals {
    std::string arch;
    std::set<std::string> frameworks_on_host;
    std::optional<Coverage> coverage;
  };

  explicit CaseLog(const std::filesystem::path& path) : reader_(path) {}

  const LogReader& file() const { return reader_; }
  // Since the last call.
  Events take();
  const Totals& totals() const { return totals_; }

 private:
  LogReader reader_;
  Totals totals_;
};

}  // namespace halfcheck
