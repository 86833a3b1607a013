#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "judge/judgement.hpp"

// The one record that every report is drawn from.
namespace halfcheck {

// Where several apply, the lowest that is not `passed` wins.
enum class Exit : std::uint8_t { passed, failed, bad_input, cannot_run, nothing_judged };

struct CaseResult {
  std::string id;
  Judgement judgement;
  std::optional<bool> deterministic;  // Known for a case that ran twice.
  std::string output_hash;
  std::string replay;            // A shell command.
  std::string smallest_failing;  // The id that shrinking led to.
  std::string saved_as;
};

// The significand of a kernel's sums, as probes found it.
struct Accumulator {
  enum class Kind : std::uint8_t { exactly, at_least, about };

  int bits;
  Kind kind;

  // "accumulates in 24 bits: f32"
  std::string describe() const;
};

// The cases of one op and dtype.
struct OpResult {
  std::string op;
  std::string dtype;
  std::string subject;
  std::string contract;
  std::uint64_t seed = 0;
  std::vector<CaseResult> cases;
  std::string why_no_cases;
  std::int64_t replaced = 0;
  std::optional<Accumulator> accumulator;

  Verdict verdict() const;
  std::string reason() const;
  std::int64_t count(Verdict verdict) const;
  std::optional<Errors> errors() const;
  Counts counts() const;
  std::optional<bool> deterministic() const;
};

// A command that was checked, and what it said of itself, if anything.
struct CommandRecord {
  std::string command;
  std::string framework;
  std::string version;
  std::string device;

  // "`python3 adapter.py` (PyTorch 2.13.0, cpu)"
  std::string describe() const;
};

struct Backend {
  std::string kind;  // "cuda", "emulator", "host", or "exec" where only commands ran.
  std::string name;
  std::string arch;
  std::vector<CommandRecord> commands;

  // For the closing line: "on the PTX emulator as sm_90, not on a GPU".
  std::string describe() const;
};

struct Report {
  Backend backend;
  std::vector<std::string> command;
  std::vector<OpResult> results;
  // What kept the run from checking all that was asked, each with the exit code that it calls for.
  std::map<std::string, Exit> obstacles;

  std::int64_t count(Verdict verdict) const;
  Exit exit_code() const;
  Verdict verdict() const;
  std::string reason() const;
};

}  // namespace halfcheck
