#pragma once

#include <filesystem>

#include "bounds/contract.hpp"
#include "results/results.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

class ProbeLog;

struct TrialOptions {
  std::filesystem::path failure_folder;  // Where to save a failed case, if anywhere.
  bool demands_determinism = false;
  bool is_timed = false;
  ProbeLog* probes = nullptr;  // Shared with other cases of the same subject, op and seed.
};

// Runs one case and judges it. What the subject does wrong becomes a verdict; what keeps halfcheck
// from running it is thrown, as InputError or CannotRun.
CaseResult try_case(const Case& recipe, Subject& subject, const Contract& contract,
                    std::uint64_t seed, const TrialOptions& options = {});

}  // namespace halfcheck
