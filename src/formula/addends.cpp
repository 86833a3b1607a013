#include <set>

#include "formula/nodes.hpp"

// The terms of the one sum behind an output element, for the tighter bound of long_sum.hpp.
namespace halfcheck::formula {
namespace {

struct Element {
  NodeId node;
  std::int64_t index;

  friend auto operator<=>(const Element&, const Element&) = default;
};

std::vector<double> read_values(Engine& engine, NodeId id, Run run) {
  AlignedValues all(4 * run.count);
  Reading reading;
  engine.open(id, reading)->read_all(run, span_over(all.data(), run.count));
  return {all.begin(), all.begin() + run.count};
}

Estimate estimate_at(Engine& engine, Element element) {
  Reading reading;
  Batch one;
  engine.open(element.node, reading)->read({element.index, 1}, one.span());
  return one[0];
}

Addends plain_addends(std::span<const double> terms) {
  Addends all;
  for (const double term : terms) all.add(term);
  return all;
}

Addends product_addends(Engine& engine, const Node& node, std::int64_t index) {
  const Graph& graph = engine.graph();
  const std::int64_t depth = graph.operand(node, 0).shape.back();
  const std::int64_t cols = node.shape.back();
  const auto [row, col] = std::div(index, cols);
  const std::int64_t batch =
      graph.operand(node, 1).shape.size() == 2 ? 0 : row / node.shape.end()[-2];
  const std::vector<double> a = read_values(engine, node.operands[0], {row * depth, depth});
  const std::vector<double> b =
      read_values(engine, node.operands[1], {batch * depth * cols + col, depth, cols});
  const FloatFormat& format = format_of(format_behind(graph, node.operands[0]));
  Addends all;
  for (std::int64_t i = 0; i < depth; ++i) all.add_product(a[i], b[i], format);
  return all;
}

Addends scatter_addends(Engine& engine, const Node& node, std::int64_t index) {
  const std::optional<std::vector<std::int64_t>> goals = destinations(engine, node);
  if (!goals) return {.other_error = infinity};
  const AroundAxis around(node.shape, node.axis);
  const auto [line, place] = std::div(index, around.inner);
  const auto [outer, goal] = std::div(line, around.extent);
  const std::int64_t slices = std::ssize(*goals);
  const std::vector<double> source = read_values(
      engine, node.operands[2], {outer * slices * around.inner + place, slices, around.inner});
  Addends all = plain_addends(read_values(engine, node.operands[0], {index, 1}));
  for (std::int64_t slice = 0; slice < slices; ++slice) {
    if ((*goals)[slice] == goal) all.add(source[slice]);
  }
  return all;
}

Addends own_addends(Engine& engine, Element sum) {
  const Node& node = engine.graph()[sum.node];
  if (node.kind == Kind::matmul) return product_addends(engine, node, sum.index);
  if (node.kind == Kind::index_add) return scatter_addends(engine, node, sum.index);
  if (node.kind != Kind::cumsum) return reduction_addends(engine, node, sum.index);
  const std::int64_t before = sum.index % node.shape.back();
  return plain_addends(read_values(engine, node.operands[0], {sum.index - before, before + 1}));
}

bool is_sum(const Graph& graph, const Node& node) {
  return node.domain == Domain::real &&
         (node.kind == Kind::matmul || node.kind == Kind::index_add || node.kind == Kind::cumsum ||
          is_plain_sum(graph, node));
}

// The elementwise nodes and views through which one sum reaches a node, and that sum first of all.
// Empty if there is no such sum, or if a step or another node with a bound of its own interferes.
std::set<NodeId> path_from_only_sum(const Engine& engine, NodeId root) {
  const Graph& graph = engine.graph();
  std::set<NodeId, std::greater<>> members = {root};
  std::set<NodeId> path;
  for (const NodeId id : members) {
    const Node& node = graph[id];
    if (engine.is_exact(id) || is_leaf(node.kind)) continue;
    if (is_elementwise(node.kind) || is_move(node.kind)) {
      members.insert(node.operands.begin(), node.operands.end());
    } else if (is_sum(graph, node) && path.empty()) {
      path.insert(id);
    } else {
      return {};
    }
  }
  for (const NodeId id : std::set<NodeId>(members.begin(), members.end())) {
    const Node& node = graph[id];
    if (std::ranges::none_of(node.operands, [&](NodeId each) { return path.contains(each); }))
      continue;
    if (is_step(node.kind) || (is_move(node.kind) && node.kind != Kind::view)) return {};
    path.insert(id);
  }
  return path;
}

// An output's error is at least its slope times the sum's, so their ratio bounds that slope. A
// rounding on the way may jump by half an ulp more.
Addends addends_behind(Engine& engine, const std::set<NodeId>& path, Element output) {
  const Graph& graph = engine.graph();
  if (path.size() == 1) return own_addends(engine, output);
  const double error = estimate_at(engine, output).error;
  std::set<Element, std::greater<>> elements = {output};
  double jumps = 0;
  for (const auto& [id, index] : elements) {
    const Node& node = graph[id];
    for (const NodeId each : node.operands) {
      if (path.contains(each))
        elements.insert({each, node.kind == Kind::view ? viewed_index(node, index) : index});
    }
    if (node.kind != Kind::may_round) continue;
    const Estimate cast = estimate_at(engine, {id, index});
    jumps += error / cast.error * format_of(node.dtype).ulp(cast.largest()) / 2;
  }
  const Element sum = *elements.rbegin();
  const double slope = error / estimate_at(engine, sum).error;
  if (!std::isfinite(slope + jumps) || std::ranges::count(elements, sum.node, &Element::node) > 1)
    return {.other_error = infinity};
  Addends all = own_addends(engine, sum).times(slope);
  all.other_error += jumps;
  return all;
}

}  // namespace

void offer_addends(Engine& engine, NodeId id, Expectation& expect) {
  std::set<NodeId> path = path_from_only_sum(engine, id);
  if (path.empty()) return;
  expect.offer_addends([&engine, id, path = std::move(path)](std::int64_t index) {
    return addends_behind(engine, path, {id, index});
  });
}

}  // namespace halfcheck::formula
