#pragma once

#include <filesystem>

#include "report/results.hpp"

namespace halfcheck {

// An earlier report, which a run must be as accurate and as complete as. docs/ci.md has the rules.
class Baseline {
 public:
  // Throws InputError for a report that cannot serve as one.
  explicit Baseline(const std::filesystem::path& path);

  // Throws InputError if this run cannot be held to it, as an emulated run cannot to a GPU's.
  void admit(const Report& planned) const;
  // Fails each case that has lost accuracy, and adds a failure for each that is no longer judged.
  void judge(Report& report) const;

 private:
  std::string name_;
  Report earlier_;
};

}  // namespace halfcheck
