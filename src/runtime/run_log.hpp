#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "emulator/inspection.hpp"
#include "support/descriptor.hpp"

// What the stand-in libraries of any number of processes tell halfcheck. Each entry is one line,
// appended at once, so that a crash loses nothing.
namespace halfcheck {

// Each names a log: that of `halfcheck run`, and that of a check with --exec.
inline constexpr const char* run_log_variable = "HALFCHECK_RUN_LOG";
inline constexpr const char* case_log_variable = "HALFCHECK_CASE_LOG";
inline constexpr const char* arch_variable = "HALFCHECK_RUN_ARCH";

struct LogEntry {
  enum class Kind : std::uint8_t {
    launch,
    fault,
    cannot_run,
    note,
    coverage,
    provenance,
    started,   // A process has opened the emulator. `text` is its architecture.
    host_ops,  // A framework's own ops run on the CPU. `text` names it.
    idleness   // Why there may be no launch.
  };

  Kind kind = Kind::launch;
  std::string kernel;  // Or the API call, for what happened outside a launch.
  std::string text;
  std::string key;   // Equal in notes, or faults, that say the same.
  std::string test;  // pytest's, if one was running.
  Cause cause = Cause::none;
  bool names_line = false;
  Coverage coverage;
  Provenance provenance;
};

class LogWriter {
 public:
  // To the logs that the environment names.
  LogWriter();

  void write(const LogEntry& entry);
  // The steps for which a check wants each launch traced just now, or 0.
  std::uint64_t steps_to_trace() const;

 private:
  std::list<Descriptor> logs_;
  std::string trace_request_;
};

class LogReader {
 public:
  // Creates the file.
  explicit LogReader(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  // Nothing until a further entry is whole.
  std::optional<LogEntry> next();
  // Asks the writers to trace their launches, or with 0 to stop.
  void request_trace(std::uint64_t steps) const;

 private:
  std::filesystem::path path_;
  std::ifstream file_;
  std::string line_;
};

}  // namespace halfcheck
