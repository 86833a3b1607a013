#pragma once

#include <vector>

#include "bounds/expectation.hpp"
#include "judge/element_rule.hpp"

namespace halfcheck {

// An element that is within its worst case, but past what the tighter bound surely allows.
struct Suspect {
  std::int64_t index;
  Estimate expected;
  double distance;  // The least error before the last rounding that explains the output.
  double excess;    // That, over what is surely allowed.
};

// Keeps the most suspect elements, since the tighter bound costs a hundred passes over the terms.
class Suspects {
 public:
  static constexpr std::size_t most_kept = 128;

  void take(const Batch& batch, const BatchValues& gots, const ElementRule& rule);
  void include(const Suspects& other);

  std::int64_t count() const { return count_; }
  // The most suspect first.
  std::vector<Suspect> kept() &&;

 private:
  void add(const Suspect& suspect);

  std::vector<Suspect> kept_;
  std::int64_t count_ = 0;
};

}  // namespace halfcheck
