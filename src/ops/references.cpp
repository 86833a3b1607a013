#include "ops/references.hpp"

#include "formula/evaluation.hpp"
#include "formula/reads.hpp"
#include "ops/case_graph.hpp"
#include "tensor/packing.hpp"

namespace halfcheck {

References::References(const Problem& problem, Tensors results)
    : problem_(problem), results_(std::move(results)) {}

References::~References() = default;

formula::Evaluation& References::evaluation() {
  if (evaluation_) return *evaluation_;
  const Op& op = *problem_.op;
  Case folded = problem_;
  folded.unfolded.clear();
  Tensors inputs = problem_.inputs;
  for (auto& [name, input] : inputs)
    input = reshaped(input, folded.type_of(*op.find_input(name)).shape);
  for (auto& [name, result] : results_) result = reshaped(result, folded.output_type(name).shape);
  const formula::Graph graph = graph_of(folded);
  evaluation_ = std::make_unique<formula::Evaluation>(
      graph, formula::with_unread_zeroed(graph, inputs), results_);
  return *evaluation_;
}

void References::describe(std::string_view output, Expectation& expect) {
  const Op& op = *problem_.op;
  if (op.reference && output == op.main_output().name) return op.reference(problem_, expect);
  if (op.estimated_reference) {
    if (!estimated_) estimated_ = op.estimated_reference(problem_);
    at_steps_.emplace(output, estimated_(output, expect));
    return;
  }
  evaluation().describe(output, expect);
  // Later passes may be over zeros, to see whether those would pass too.
  at_steps_.emplace(output, evaluation().count_at_steps(output));
}

std::int64_t References::count_at_steps(std::string_view output) const {
  const auto found = at_steps_.find(output);
  return found == at_steps_.end() ? 0 : found->second;
}

}  // namespace halfcheck
