#pragma once

#include <atomic>
#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "device/launcher.hpp"
#include "results/coverage.hpp"
#include "support/process.hpp"
#include "toolchain/user_source.hpp"

namespace halfcheck {

// What the cases of one source's `call`s share: its libraries and, for the emulator, their kernels
// and the helper processes that run them. Safe to share between threads.
class Launchers {
 public:
  // A launcher's own code may take `time_limit` in one case, its kernels aside.
  Launchers(std::shared_ptr<UserSource> source, std::chrono::milliseconds time_limit)
      : source_(std::move(source)), time_limit_(time_limit) {}

  // One that has all of these entries, since they may share its variables.
  const LauncherLibrary& library(const std::set<std::string>& entries);
  // Of the kernels that have been launched on the emulator.
  Coverage coverage() const;

  // What EmulatedCalls uses.

  // Null if none is idle.
  std::unique_ptr<Process> take_helper(const LauncherLibrary& library);
  void put_back(const LauncherLibrary& library, std::unique_ptr<Process> helper);

  const Module* find_module(std::size_t hash) const;
  const Module& add_module(std::size_t hash, const std::string& ptx, Device& emulator);
  void note_launch(const Module& module, const std::string& kernel);

  std::chrono::milliseconds time_limit() const { return time_limit_; }
  // The run has failed by then, and need not wait as long for each further case.
  void note_hang() { time_limit_ = std::min(time_limit(), std::chrono::milliseconds(1000)); }

 private:
  struct Built {
    std::set<std::string> entries;
    LauncherLibrary library;
  };

  std::shared_ptr<UserSource> source_;
  std::atomic<std::chrono::milliseconds> time_limit_;
  mutable std::mutex mutex_;
  std::list<Built> built_;
  std::multimap<std::uint64_t, std::unique_ptr<Process>> idle_helpers_;  // By library.
  std::map<std::size_t, std::shared_ptr<const Module>> modules_;         // By their PTX's hash.
  std::set<std::pair<const Module*, std::string>> launched_;
};

}  // namespace halfcheck
