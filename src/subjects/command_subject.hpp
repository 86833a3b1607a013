#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "subjects/case_log.hpp"
#include "subjects/replay.hpp"
#include "subjects/subject.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace halfcheck {

// The command with its folder in its text, so that a replay of it stands alone. Throws InputError
// if it is empty.
std::string command_in(const std::filesystem::path& folder, const std::string& command);

// A user's shell command that answers one JSON line for each case, as docs/frameworks.md describes.
// Only the exchange of lines is serial, so other threads write inputs and judge outputs meanwhile.
class CommandSubject : public Subject, public Replayable {
 public:
  using Seconds = std::chrono::duration<double>;

  struct Limits {
    Seconds timeout{60};  // For one answer, start-up included.
    // Once two breakdowns or more have cost this long, the cases that are left are skipped.
    Seconds patience_with_one_op{30};
    Seconds patience_with_all{300};
  };

  // What the command has said of itself; empty where it has not.
  struct Identity {
    std::string framework;
    std::string version;
    std::string device;
    std::string code_digest;
    CaseLog::Totals emulated;
  };

  // With an architecture, the command gets the emulator as its GPU.
  CommandSubject(std::string command, Limits limits, std::optional<int> emulated_arch = {});
  ~CommandSubject() override;

  std::string name() const override { return "exec"; }
  std::vector<DType> dtypes(const Op& op) const override { return op.dtypes; }
  Case fit(const Case& wanted) const override;
  Tensors run(const Problem& problem, std::uint64_t schedule_seed) override;
  // Of the scripts and programs that the command names by a path, as they are now.
  std::string code_digest() const override;

  std::optional<Coverage> coverage() const override { return identity().emulated.coverage; }

  bool can_replay() const override { return coverage().has_value(); }
  // The provenance is that of all that its kernels stored, since it does not know their buffers.
  Replay replay(const Problem& problem, std::uint64_t schedule_seed, std::uint64_t steps) override;

  Identity identity() const;

 private:
  // What crashes, hangs and nonsense have cost, restarts included.
  struct Losses {
    std::int64_t count = 0;
    Seconds time{};
  };

  std::string ask(const Problem& problem, const std::string& request, std::uint64_t traced_steps,
                  Provenance& stored);
  void refuse_if_hopeless(const Problem& problem);
  void count_loss(const Problem& problem, Seconds time);

  const std::string command_;
  const Limits limits_;
  const TemporaryFolder folder_;
  Variables variables_;
  std::atomic<std::uint64_t> requests_ = 0;

  mutable std::mutex mutex_;  // Guards all below.
  std::unique_ptr<Process> process_;
  CaseLog case_log_;
  Identity identity_;
  bool has_ever_started_ = false;
  std::string why_it_cannot_start_;
  Seconds start_time_{};  // How long its last first answer took.
  Losses all_losses_;
  std::map<std::pair<const Op*, DType>, Losses> losses_;
};

}  // namespace halfcheck
