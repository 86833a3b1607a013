#include "ops/workload.hpp"

#include <algorithm>

#include "formula/reads.hpp"
#include "ops/case_graph.hpp"

namespace halfcheck {
namespace {

// A case that must be refused may have no graph.
formula::Work work_of(const Case& recipe) {
  if (!recipe.op->formula || recipe.must_be_refused()) return {};
  return formula::work_of(graph_of(recipe));
}

}  // namespace

std::int64_t summed_length(const Case& recipe) { return work_of(recipe).summed_length; }

double multiply_adds(const Case& recipe) { return work_of(recipe).multiply_adds; }

double bytes_touched(const Problem& problem) {
  double bytes = problem.byte_count();
  // Tracing takes a byte for each element of each node, and attention's scores are far more.
  if (!problem.op->formula ||
      static_cast<double>(work_of(problem).largest_node) > std::max(bytes, 0x1p26))
    return bytes;
  const formula::Graph graph = graph_of(problem);
  const formula::Reads reads(graph, problem.inputs);
  for (const auto& [name, input] : problem.inputs) {
    const formula::Elements read = reads.of_input(name);
    const std::int64_t unread = read.is_all ? 0 : input.size() - std::ranges::count(read.some, 1);
    bytes -= static_cast<double>(unread * size_of(input.dtype()));
  }
  return bytes;
}

}  // namespace halfcheck
