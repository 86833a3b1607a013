#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "judge/judgement.hpp"
#include "results/coverage.hpp"

// The one record that every report is drawn from.
namespace halfcheck {

// Where several apply, the lowest that is not `passed` wins.
enum class Exit : std::uint8_t { passed, failed, bad_input, cannot_run, nothing_judged };

// The reason of a case that is waiting for its turn.
inline constexpr const char* not_run = "not run";

using CurvePoint = std::array<double, 2>;  // An input, and the largest ULP error up to twice that.

// A kernel's time on a GPU, and the least that it had to move and compute.
struct Timing {
  double seconds = 0;
  double bytes = 0;
  double flops = 0;  // 0 for an op that memory limits.
};

struct CaseResult {
  std::string id;
  Judgement judgement;
  std::optional<bool> deterministic;  // Known for a case that ran twice.
  std::string output_hash;            // Of the main output.
  std::string replay;                 // A shell command.
  std::string smallest_failing;       // The id that shrinking led to.
  std::string saved_as;
  std::vector<std::string> trace;  // What the emulator saw, a line each.
  std::string known_failure;       // The reason, if it failed as its spec said that it would.
  std::int64_t length = 0;         // Of the op's sums, if it has any.
  std::vector<CurvePoint> error_by_input;
  std::optional<Timing> timing;
  std::optional<std::int64_t> position;  // In a shard: among all shards' cases.

  // An empty case, or a refusal, shows nothing of a kernel's results.
  bool is_empty_pass() const {
    return judgement.verdict == Verdict::pass &&
           (judgement.counts.elements == 0 || judgement.has_empty_input);
  }

  // As when the emulator ran only some blocks. The reason says how much was judged.
  bool passed_in_part() const {
    return judgement.verdict == Verdict::pass && judgement.errors && !judgement.reason.empty();
  }

  bool is_new_failure() const {
    return judgement.verdict == Verdict::fail && known_failure.empty();
  }

  // What tells one fault from another, so that reports show the first case of each.
  std::pair<Cause, std::string> kind_of_failure() const {
    return {judgement.cause, judgement.outputs.empty() ? "" : judgement.output};
  }
  // "truncation", or "truncation in residual" where there are several outputs.
  std::string failure_label() const;
  // Its figures for one output, if that was judged.
  std::optional<OutputSummary> summary_of(std::string_view output) const;
};

// The significand of a kernel's sums, as probes found it.
struct Accumulator {
  enum class Kind : std::uint8_t { exactly, at_least, about };

  int bits;
  Kind kind;

  // A measured width beats a lower limit. Then the narrowest width, or the highest limit.
  bool tells_more_than(const Accumulator& other) const;
  // "accumulates in 24 bits: f32"
  std::string describe() const;
};

// Of one kernel, under `halfcheck run`.
struct Launches {
  std::int64_t count = 0;
  std::int64_t faults = 0;
};

// The cases of one op and dtype. Under `halfcheck run` it is one kernel's, with a case for each
// distinct fault and one for all sound launches.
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
  std::string known_failure;               // The reason, if its spec expects it to fail.
  std::optional<std::int64_t> position;    // In a shard: among all shards' results.
  std::int64_t cases_elsewhere = 0;        // In other shards.
  double min_judged = 0;                   // The share of its cases that must pass or fail.
  std::set<std::string> unjudged_scratch;  // What a kernel wrote, and nothing read.
  std::optional<Launches> launches;
  std::vector<std::string> notes;

  Verdict verdict() const;
  std::string reason() const;
  std::int64_t count(Verdict verdict) const;
  // In a shard, only if the other shards could not make up for it.
  bool is_under_judged() const;
  // "only 1 of 180 cases were judged"
  std::string judged_share() const;
  std::optional<Errors> errors() const;
  Counts counts() const;
  Histogram histogram() const;
  // Each output over all cases, unless there is only "out".
  std::vector<OutputSummary> outputs() const;
  // Those that no case could decide. A shard cannot tell, since another may have.
  std::vector<std::string> undecided_outputs() const;
  std::optional<bool> deterministic() const;
  std::int64_t known_failures() const;
  // A shard cannot tell, since the failures may be another's.
  bool passed_unexpectedly() const;
};

// A command that was checked, and what it said of itself, if anything.
struct CommandRecord {
  std::string command;
  std::string framework;
  std::string version;
  std::string device;
  std::string code_digest;

  // Whether just one of the two says that it runs on the CPU.
  bool differs_in_kind_of_device(const CommandRecord& other) const;
  // "`python3 adapter.py` (PyTorch 2.13.0, cpu)"
  std::string describe() const;
};

struct Backend {
  std::string kind;  // "cuda", "emulator", "host", or "exec" where only commands ran.
  std::string name;
  std::string arch;
  std::vector<CommandRecord> commands;
  std::vector<std::string> frameworks_on_host;  // Whose own ops ran on the CPU instead.

  // For the closing line: "on the PTX emulator as sm_90, not on a GPU".
  std::string describe() const;
};

// Something that the user named, so that leaving it unjudged is no success.
struct Demand {
  std::string op;                  // Empty for any.
  std::string dtype;               // Empty for any.
  std::vector<std::int64_t> rows;  // The results that can meet it. Empty for any.
  // For a check, shape or case that shares its result with others: its name, and its cases' ids.
  std::string part;
  std::vector<std::string> cases;
};

// A result's op, dtype and subject.
using RowName = std::array<std::string, 3>;

struct Shard {
  static constexpr std::int64_t most = 100000;

  std::int64_t index = 1;
  std::int64_t count = 1;
  std::string plan;  // A hash of what all the shards check.
  std::int64_t planned_cases = 0;
  std::vector<Demand> demands;
  std::map<RowName, std::set<std::string>> ids_elsewhere;  // Not stored in reports.
};

// A user's manifest or command, as the run found it.
struct CodeRecord {
  std::string digest;
  std::optional<Coverage> coverage;

  void include(const Coverage& seen) { (coverage ? *coverage : coverage.emplace()).include(seen); }
};

struct Report {
  Backend backend;
  std::vector<std::string> command;
  std::vector<OpResult> results;
  // What kept the run from checking all that was asked, each with the exit code that it calls for.
  std::map<std::string, Exit> obstacles;
  std::string version = halfcheck_version();
  bool is_incomplete = false;  // A signal cut it short.
  std::optional<Shard> shard;
  std::string baseline;                    // The file that it was held to, if any.
  std::map<std::string, CodeRecord> code;  // By the manifest's path, or the command.
  bool only_measures = false;              // No limit applies to finite errors.
  bool is_of_program = false;              // From `halfcheck run`, which judges no values.

  static std::string halfcheck_version();
  std::int64_t count(Verdict verdict) const;
  std::int64_t known_failures() const;
  Exit exit_code() const;
  Verdict verdict() const;
  std::string reason() const;
};

}  // namespace halfcheck
