#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "emulator/host/heap.hpp"
#include "emulator/host/journal.hpp"
#include "emulator/inspection.hpp"

namespace halfcheck::emulator {

// What a launch with no fault may still want a look at.
struct LaunchNotes {
  std::vector<NarrowChain> chains;  // One for each source line.
  bool are_chains_cut_short = false;
  // Of the infinities and NaNs that it stored; with `traced_steps`, of all that it stored.
  Provenance stored;
};

// Runs a program's launches, which have no reference to be judged by. It runs a launch again, from
// its journal, to learn whether unwritten memory reaches a result and where a NaN was made.
class Auditor {
 public:
  // The emulator must screen for special values.
  explicit Auditor(Device& emulator);

  Heap& heap() { return heap_; }
  InspectedSession& session() { return *session_; }

  // Throws as Session::launch() does. With `traced_steps`, it traces every block that it can in so
  // many warp instructions, whatever earlier launches have shown.
  LaunchNotes launch(const Module& module, const Launch& launch, std::uint64_t traced_steps = 0);

 private:
  // Spares a kernel's later launches the work that would tell nothing new.
  struct Record {
    std::uint64_t steps_when_traced = 0;
    std::map<std::size_t, int> traces_of_special;  // By the step that showed one.
    std::map<std::string, int> harmless_reads;     // By their lines and the launch's work.
  };
  struct Job {
    const Module& module;
    const Launch& launch;
    Record& record;
  };

  void run(const Job& job, Inspection inspection);
  // From the state before the launch. Returns whether it ran to its end.
  bool replay(const Job& job, const Inspection& inspection);
  void check_unwritten_reads(const Job& job, Space space, const std::vector<Site>& reads,
                             std::uint64_t steps, std::vector<Journal::Bytes>& outcome);
  std::string blame(const Job& job, const std::byte* stored, const std::vector<Site>& reads);
  Provenance provenance_of_stores(bool only_special);

  Heap heap_;
  Journal journal_;
  std::unique_ptr<InspectedSession> session_;
  std::map<std::pair<const Module*, std::string>, Record> records_;
};

}  // namespace halfcheck::emulator
