#include "formula/faults.hpp"

#include <algorithm>
#include <numeric>

namespace halfcheck::formula {
namespace {

template <class Which>
bool acts_at(const Which& fault, NodeId id, const Node& node) {
  if constexpr (requires { fault.sites; }) {
    return std::ranges::count(fault.sites, id, &SumSite::node) > 0;
  } else if constexpr (std::same_as<Which, RoundedNodes>) {
    return std::ranges::count(fault.nodes, id) > 0;
  } else if constexpr (std::same_as<Which, MovedEps>) {
    return fault.root.node == id;
  } else if constexpr (std::same_as<Which, OnePassVariance>) {
    return node.kind == Kind::squared_deviations;
  } else if constexpr (std::same_as<Which, NoMaximum>) {
    return node.kind == Kind::softmax || node.kind == Kind::log_softmax ||
           node.kind == Kind::logsumexp || node.kind == Kind::attention;
  } else {
    return false;
  }
}

}  // namespace

double exact_total(std::span<const double> terms) {
  return std::reduce(terms.begin(), terms.end());
}

double Accumulation::total(std::span<const double> terms) const {
  const auto kept = [&](double x, bool rounds) { return rounds ? round_to(x, format) : x; };
  std::vector<double> sums(lanes);
  for (std::size_t i = 0, step = 0; i < terms.size(); i += block, ++step) {
    const double term = exact_total(terms.subspan(i, std::min(block, terms.size() - i)));
    double& sum = sums[step & (lanes - 1)];
    sum = round_to(sum + kept(term, rounds_terms), format);
  }
  for (std::size_t half = lanes / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) sums[i] = kept(sums[i] + sums[i + half], rounds_pairs);
  }
  return sums[0];
}

std::vector<bool> reach_of(const Fault& fault, const Graph& graph) {
  std::vector<bool> is_reached(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph[id];
    is_reached[id] =
        std::visit([&](const auto& which) { return acts_at(which, id, node); }, fault) ||
        std::ranges::any_of(node.operands, [&](NodeId each) -> bool { return is_reached[each]; });
  }
  return is_reached;
}

}  // namespace halfcheck::formula
