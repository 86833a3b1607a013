#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "draft/sketch.hpp"
#include "subjects/kernel/kernel_library.hpp"

namespace halfcheck::draft {

// Tells how well sketches of one function fit, by running small cases on the emulator.
class Trials {
 public:
  // Each case scores 0 if it passes, and otherwise 9 less its right digits, and at least 1.
  static constexpr double worst_score = 9;
  // One right digit: the guess is right, though the code may not be.
  static constexpr double near_score = 8;

  // Paths in a sketch are relative to `manifest`.
  Trials(std::filesystem::path manifest, KnownOps known)
      : manifest_(std::move(manifest)), known_(std::move(known)) {}

  // Throws InputError if the sketch does not compile.
  std::unique_ptr<KernelLibrary> open(const Sketch& sketch);
  // Of the nearest case that the sketch takes. Throws CannotRun if the emulator cannot tell.
  double score(KernelLibrary& library, const Case& wanted);
  // Why the first case that got the worst score got it.
  const std::string& first_complaint() const { return first_complaint_; }

 private:
  std::filesystem::path manifest_;
  KnownOps known_;
  std::unique_ptr<Device> emulator_;
  std::shared_ptr<UserSource> source_;
  std::shared_ptr<Launchers> launchers_;
  std::map<std::set<std::string>, KernelImage> images_;
  std::string first_complaint_;
};

}  // namespace halfcheck::draft
