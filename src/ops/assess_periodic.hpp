#pragma once

#include <cstdint>
#include <vector>

#include "bounds/contract.hpp"
#include "judge/judgement.hpp"
#include "ops/periodic.hpp"

namespace halfcheck {

// Consecutive elements of an output.
struct OutputPart {
  std::int64_t first = 0;
  Tensor values;
};

// By the output's name, each in order.
using OutputParts = std::map<std::string, std::vector<OutputPart>, std::less<>>;

struct PartJudgement {
  Judgement judgement;  // Its counts are those of the whole output.
  // Whether a judged element lies past 2^31, or follows from inputs that do. In a smaller case,
  // whether any was judged.
  bool reaches_far = false;
};

// Judges what there is of an output. The parts are in order.
PartJudgement assess_parts(const PeriodicProblem& problem, const std::string& output,
                           const std::vector<OutputPart>& parts, const Contract& contract);

}  // namespace halfcheck
