#pragma once

#include "ops/assess.hpp"

namespace halfcheck {

// What a subject's sums do on designed inputs, at a failed case's shape and attributes.
struct ProbedSums {
  enum class State : std::uint8_t {
    unprobed,      // There is no such probe, or no subject to run it on.
    out_of_reach,  // The probe shows no fault, but does not test all the sums.
    unseen,        // The probe shows no fault, but could miss one.
    sound,         // Wide enough, with both ends intact.
    narrow,
    lose_terms,
    broken,  // Even the easiest one is wrong.
  };

  State state = State::unprobed;
  std::string evidence;
};

// Names the cause of the output that the judgement failed: the first hypothesis that has evidence,
// or else Cause::unknown. `probe` is called at most once. A stored output has none.
void explain_failure(const Problem& problem, const Tensors& results, const Contract& contract,
                     Judgement& judgement, const std::function<ProbedSums()>& probe = {});

}  // namespace halfcheck
