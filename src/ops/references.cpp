#include "ops/references.hpp"

namespace halfcheck {

References::References(const Problem& problem, Tensors results)
    : problem_(problem), results_(std::move(results)) {}

References::~References() = default;

bool References::is_from_formula(std::string_view output) const {
  const Op& op = *problem_.op;
  return !op.estimated_reference && !(op.reference && output == op.main_output().name);
}

void References::describe(std::string_view output, Expectation& expect) {
  const Op& op = *problem_.op;
  if (is_from_formula(output)) throw std::logic_error("an output has no reference");
  if (op.reference) return op.reference(problem_, expect);
  if (!estimated_) estimated_ = op.estimated_reference(problem_);
  estimated_(output, expect);
}

std::int64_t References::count_at_steps(std::string_view /*output*/) const { return 0; }

}  // namespace halfcheck
