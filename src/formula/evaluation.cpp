#include "formula/evaluation.hpp"

#include <list>

#include "formula/engine.hpp"

namespace halfcheck::formula {

struct Evaluation::State {
  Engine& engine(const Contract& contract) {
    const std::scoped_lock held(lock);
    for (Engine& each : engines) {
      if (each.contract() == contract) return each;
    }
    return engines.emplace_back(graph, inputs, results, contract);
  }

  Graph graph;
  Tensors inputs;
  Tensors results;
  std::mutex lock;
  std::list<Engine> engines;  // One for each contract.
  std::map<std::string, std::int64_t, std::less<>> at_steps;
};

Evaluation::Evaluation(Graph graph, Tensors inputs, Tensors results)
    : state_(new State{std::move(graph), std::move(inputs), std::move(results)}) {}

Evaluation::~Evaluation() = default;

const Graph& Evaluation::graph() const { return state_->graph; }

void Evaluation::describe(std::string_view output, Expectation& expect) {
  const auto index = static_cast<int>(&graph().output(output) - graph().outputs.data());
  const std::int64_t count = state_->engine(expect.contract()).describe_output(index, expect);
  const std::scoped_lock held(state_->lock);
  // Later passes judge other tensors, such as zeros.
  state_->at_steps.emplace(output, count);
}

std::int64_t Evaluation::count_at_steps(std::string_view output) const {
  const auto found = state_->at_steps.find(output);
  return found == state_->at_steps.end() ? 0 : found->second;
}

std::vector<double> Evaluation::values(NodeId node) {
  const Field& field = state_->engine({}).held(node);
  return {field.span().value, field.span().value + field.size()};
}

}  // namespace halfcheck::formula
