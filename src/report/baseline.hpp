#pragma once

#include <filesystem>

#include "results/results.hpp"

namespace halfcheck {

// An earlier report, which a run must be as accurate and as complete as. docs/ci.md has the rules.
class Baseline {
 public:
  // Throws InputError for a report that cannot serve as one.
  explicit Baseline(const std::filesystem::path& path);

  // Throws InputError if this run cannot be held to it, by its subjects or its kind of device.
  void admit(const Report& planned) const;
  // Fails each case that has lost accuracy, and adds a failure for each that is no longer judged.
  // A run that admit() refuses keeps its own verdicts, and gains an obstacle.
  void judge(Report& report) const;

 private:
  void refuse_other_device(const Backend& backend) const;
  void refuse_other_subject(const Report& planned) const;

  std::string name_;
  Report earlier_;
};

}  // namespace halfcheck
