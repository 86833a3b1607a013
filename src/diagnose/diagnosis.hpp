#pragma once

#include <map>
#include <mutex>

#include "diagnose/accumulator_probe.hpp"

namespace halfcheck {

// The probes made for one row's failures. Cases that differ only in their pattern share one.
class ProbeLog {
 public:
  // From any thread.
  Probed at(Case like, const std::string& output, Subject& subject, std::uint64_t seed);
  // Of the widths that they measured, and one more.
  std::optional<Accumulator> narrowest(std::optional<Accumulator> other) const;

 private:
  std::mutex mutex_;
  std::map<std::string, Probed> by_id_;
};

// Names the cause of a wrong output, with the help of probes at the same shape and attributes.
void diagnose(const Problem& problem, const Tensors& results, Subject& subject,
              const Contract& contract, std::uint64_t seed, Judgement& judgement,
              ProbeLog* log = nullptr);

// Makes Cause::unknown of each tentative cause that the rest of the row does not support.
void withdraw_guesses(OpResult& row);

// The smallest case that a bounded search finds to fail too, by lowering one dimension at a time.
Case shrink(Case failing, Subject& subject, const Contract& contract, std::uint64_t seed);

}  // namespace halfcheck
