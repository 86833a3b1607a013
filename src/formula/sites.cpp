#include "formula/sites.hpp"

#include <algorithm>

namespace halfcheck::formula {
namespace {

using enum Kind;

constexpr double largest_eps = 0.125;

bool is_function(const Node& node, std::initializer_list<std::string_view> names) {
  return node.kind == function && std::ranges::count(names, node.function->name) > 0;
}

bool has_one_sign(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  switch (node.kind) {
    case view:
    case may_round: return has_one_sign(graph, node.operands[0]);
    case multiply: return node.operands[0] == node.operands[1];
    case abs:
    case softmax: return true;
    default: return is_function(node, {"exp", "exp2", "sqrt", "rsqrt", "sigmoid", "softplus"});
  }
}

struct PlusEps {
  NodeId other;
  double eps;
};

std::optional<PlusEps> as_plus_eps(const Graph& graph, const Node& node) {
  for (int which = 0; node.kind == add && which < 2; ++which) {
    const Node& term = graph[graph.behind_views(node.operands[which])];
    if (term.kind == constant && term.value > 0 && term.value <= largest_eps)
      return PlusEps{node.operands[1 - which], term.value};
  }
  return std::nullopt;
}

}  // namespace

std::vector<SumSite> sums_behind(const Graph& graph, NodeId result) {
  const std::vector<bool> feeds = graph.feeding(result);
  std::vector<SumSite> sites;
  for (NodeId id = 0; id <= result; ++id) {
    const Node& node = graph[id];
    if (!feeds[id] || node.domain != Domain::real) continue;
    const auto along = [&](int axis, bool is_of_one_sign) {
      const AroundAxis lines(graph.operand(node, 0).shape, axis);
      sites.push_back({id, is_of_one_sign, lines.extent, lines.outer * lines.inner});
    };
    switch (node.kind) {
      case sum:
      case mean:
      case cumsum: along(node.axis, has_one_sign(graph, node.operands[0])); break;
      case squared_deviations: along(node.axis, false); [[fallthrough]];
      case logsumexp:
      case softmax:
      case log_softmax: along(node.axis, true); break;
      case attention: along(static_cast<int>(node.shape.size()) - 1, true); [[fallthrough]];
      case matmul:
        sites.push_back({id, false, graph.operand(node, 0).shape.back(), node.size()});
        break;
      case index_add:
        sites.push_back({id, false, graph.operand(node, 1).size(), node.size()});
        break;
      default: break;
    }
  }
  return sites;
}

std::vector<GuardedRoot> guarded_roots_behind(const Graph& graph, NodeId result) {
  const std::vector<bool> feeds = graph.feeding(result);
  std::vector<GuardedRoot> roots;
  for (NodeId id = 0; id <= result; ++id) {
    const Node& node = graph[id];
    if (!feeds[id]) continue;
    if (is_function(node, {"sqrt", "rsqrt"})) {
      if (const std::optional<PlusEps> inside = as_plus_eps(graph, graph.operand(node, 0)))
        roots.push_back({id, inside->other, inside->eps, true, is_function(node, {"rsqrt"})});
    } else if (const std::optional<PlusEps> outside = as_plus_eps(graph, node);
               outside && is_function(graph[outside->other], {"sqrt"})) {
      roots.push_back({id, graph[outside->other].operands[0], outside->eps, false, false});
    }
  }
  return roots;
}

bool makes_new_bits(const Node& node) {
  constexpr std::array kinds = {
      add,         subtract, multiply,           divide,    power,  function,
      sum,         mean,     squared_deviations, logsumexp, cumsum, softmax,
      log_softmax, matmul,   attention,          index_add};
  return node.domain == Domain::real && std::ranges::count(kinds, node.kind) > 0;
}

}  // namespace halfcheck::formula
