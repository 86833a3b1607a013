#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/descriptor.hpp"
#include "support/interrupt.hpp"

namespace halfcheck {

// To add to a child's environment.
using Variables = std::map<std::string, std::string>;
using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(std::chrono::milliseconds time) {
  return std::chrono::steady_clock::now() + time;
}

// A child did not give what was awaited. The text follows its name: "exited with status 1".
struct ProcessFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ProcessTimeout : ProcessFailure {
  using ProcessFailure::ProcessFailure;
};

struct ProcessResult {
  int status = 0;      // As a shell gives it: the exit code, or 128 plus a signal's number.
  std::string output;  // Standard output that was not yet read.
  std::string log;     // As Process::take_log().
};

// A child with piped standard streams, used from one thread at a time. It runs in a process group
// of its own, which is killed with this object, or when halfcheck ends in any way.
class Process {
 public:
  // Looks the program up in PATH. Throws CannotRun if it cannot be started.
  explicit Process(std::vector<std::string> command, const Variables& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // Each of these throws ProcessFailure if the child ends or the deadline passes first.
  void write(std::string_view bytes, Deadline deadline);
  void read(std::span<std::byte> bytes, Deadline deadline);
  // Without its LF or CRLF.
  std::string read_line(Deadline deadline);

  // Closes the child's input and waits for it to end. Throws ProcessFailure if it does not.
  ProcessResult finish(Deadline deadline);

  // How many of the bytes written the child has not taken.
  std::size_t unread_input() const;

  // Standard error since the last call. Of a long one, the first and the last 32 KiB.
  std::string take_log();

 private:
  bool pump(Deadline deadline, bool writing = false);
  void await(Deadline deadline, bool writing = false);
  void drain_log();
  void kill_group() const;
  std::string_view unread() const { return std::string_view(output_).substr(consumed_); }

  Pipe lifeline_;
  Pipe input_pipe_;
  Pipe output_pipe_;
  Pipe log_pipe_;
  pid_t watchdog_ = 0;
  pid_t child_ = 0;
  std::optional<int> wait_status_;
  std::string output_;
  std::size_t consumed_ = 0;
  std::string log_;
  std::optional<OnInterrupt> on_interrupt_;
};

// Runs a program with no input to its end. Throws CannotRun if it does not start or end in time.
ProcessResult run_process(const std::vector<std::string>& command, std::chrono::milliseconds limit);

// Runs a program on halfcheck's own terminal and streams. Returns how it failed, as "exited with
// status 1", or nothing. Throws CannotRun if it does not start.
std::string run_in_foreground(const std::vector<std::string>& command, const Variables& variables,
                              bool prints_to_standard_error);

}  // namespace halfcheck
