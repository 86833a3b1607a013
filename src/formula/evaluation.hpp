#pragma once

#include <memory>
#include <string_view>

#include "bounds/expectation.hpp"
#include "formula/graph.hpp"

namespace halfcheck::formula {

// Reads a graph with Estimate, for the value and the bound of each output. Outputs share what is
// costly, such as sums and products, so use one Evaluation for all of a problem's.
class Evaluation {
 public:
  // `results` are the subject's outputs, if known. One that a step leaves open, such as a
  // quantiser's scale, is taken as the subject gave it by the outputs that are made from it.
  Evaluation(Graph graph, Tensors inputs, Tensors results = {});
  ~Evaluation();

  const Graph& graph() const;

  // Where a step may go either way, the answer is the one nearer to expect.output().
  void describe(std::string_view output, Expectation& expect);
  // How many elements of the output had two answers, when it was first described.
  std::int64_t count_at_steps(std::string_view output) const;

  // Any node's exact values, for small nodes and for those that depend only on indices.
  std::vector<double> values(NodeId node);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halfcheck::formula
