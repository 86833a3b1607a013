#include "formula/builder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "formula/idioms.hpp"

namespace halfcheck::formula {
namespace {

constexpr std::size_t max_nodes = 4096;
constexpr std::size_t max_rank = 16;

bool is_same(const Node& a, const Node& b) {
  const auto fields = [](const Node& x) {
    return std::tie(x.kind, x.operands, x.shape, x.domain, x.name, x.dtype, x.function, x.axis,
                    x.offset, x.strides);
  };
  return fields(a) == fields(b) &&
         std::bit_cast<std::uint64_t>(a.value) == std::bit_cast<std::uint64_t>(b.value);
}

Domain domain_of(DType dtype) {
  if (dtype == DType::boolean) return Domain::boolean;
  return is_integer(dtype) ? Domain::integer : Domain::real;
}

Domain elementwise_domain(const Node& node, const Graph& graph) {
  using enum Kind;
  Domain widest = Domain::boolean;
  for (std::size_t i = node.kind == where ? 1 : 0; i < node.operands.size(); ++i)
    widest = std::max(widest, graph[node.operands[i]].domain);
  switch (node.kind) {
    case logical_and:
    case logical_or:
    case logical_not:
      if (widest != Domain::boolean)
        throw InputError("&, | and ~ take comparisons or bool tensors");
      return widest;
    case where:
      if (graph.operand(node, 0).domain != Domain::boolean)
        throw InputError("where's first argument must be a comparison or a bool tensor");
      return widest;
    case maximum:
    case minimum: return widest;
    case is_nan:
    case less:
    case less_equal:
    case equal: return Domain::boolean;
    case divide:
    case power:
    case function:
    case may_round: return Domain::real;
    case quantise: return domain_of(node.dtype);
    default: return std::max(widest, Domain::integer);
  }
}

}  // namespace

Shape common_shape(const Shape& a, const Shape& b) {
  Shape common = a.size() < b.size() ? b : a;
  const Shape& shorter = a.size() < b.size() ? a : b;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    std::int64_t& extent = common[common.size() - shorter.size() + i];
    if (extent == 1) extent = shorter[i];
    if (shorter[i] != extent && shorter[i] != 1)
      throw InputError(fmt::format("shapes {} and {} do not broadcast", to_text(a), to_text(b)));
  }
  return common;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::int64_t{1},
                      std::multiplies());
  return strides;
}

NodeId Builder::add(Node node) {
  if (node.shape.size() > max_rank) throw InputError(fmt::format("the limit is {} axes", max_rank));
  // An empty shape's other extents are multiplied too, as strides.
  Shape extents = node.shape;
  std::ranges::replace(extents, 0, 1);
  TensorType{DType::f32, extents}.element_count();
  const auto found =
      std::ranges::find_if(graph_.nodes, [&](const Node& other) { return is_same(node, other); });
  if (found != graph_.nodes.end()) return static_cast<NodeId>(found - graph_.nodes.begin());
  if (graph_.nodes.size() == max_nodes)
    throw InputError(fmt::format("the limit is {} operations", max_nodes));
  node.position = position_;
  graph_.nodes.push_back(std::move(node));
  return static_cast<NodeId>(graph_.nodes.size()) - 1;
}

NodeId Builder::input(const std::string& name, const TensorType& type) {
  return add({.kind = Kind::input,
              .shape = type.shape,
              .domain = domain_of(type.dtype),
              .name = name,
              .dtype = type.dtype});
}

NodeId Builder::constant(double value, Domain domain) {
  return add({.kind = Kind::constant, .domain = domain, .value = value});
}

NodeId Builder::arange(std::int64_t count) {
  return add({.kind = Kind::arange, .shape = {count}, .domain = Domain::integer});
}

NodeId Builder::elementwise(Node node) {
  node.shape.clear();
  for (const NodeId each : node.operands) node.shape = common_shape(node.shape, shape(each));
  node.domain = elementwise_domain(node, graph_);
  for (NodeId& each : node.operands) each = broadcast(each, node.shape);
  if (const std::optional<NodeId> known = recognise(*this, node)) return *known;
  return add(std::move(node));
}

NodeId Builder::apply(std::string_view function, NodeId x) {
  return elementwise(
      {.kind = Kind::function, .operands = {x}, .function = find_function(function)});
}

NodeId Builder::cast(NodeId x, DType dtype) {
  if (dtype == DType::boolean)
    return elementwise(Kind::logical_not, {elementwise(Kind::equal, {x, constant(0)})});
  const bool is_wide = is_float(dtype) && size_of(dtype) > 1;
  const Node& source = graph_[graph_.behind_views(x)];
  const bool is_typed =
      source.kind == Kind::input || source.kind == Kind::may_round || source.kind == Kind::quantise;
  if (is_typed && source.dtype == dtype) return x;
  // Real arithmetic is f32's already.
  if (is_wide && size_of(dtype) > 2 && graph_[x].domain == Domain::real) return x;
  if (dtype == DType::f64) dtype = DType::f32;
  return elementwise(
      {.kind = is_wide ? Kind::may_round : Kind::quantise, .operands = {x}, .dtype = dtype});
}

int Builder::axis_of(NodeId x, std::int64_t axis) const {
  if (axis < -rank(x) || axis >= rank(x))
    throw InputError(fmt::format("shape {} has no axis {}", to_text(shape(x)), axis));
  return static_cast<int>(axis < 0 ? axis + rank(x) : axis);
}

NodeId Builder::along(Kind kind, NodeId x, std::int64_t axis, std::int64_t extent) {
  using enum Kind;
  Node node{.kind = kind, .operands = {x}, .shape = shape(x), .axis = axis_of(x, axis)};
  const bool is_topk = kind == topk_values || kind == topk_indices;
  if (is_topk && (extent < 0 || extent > node.shape[node.axis])) {
    throw InputError(fmt::format("axis {} of shape {} does not have {} elements", axis,
                                 to_text(node.shape), extent));
  }
  const bool is_scan = kind == cumsum || kind == softmax || kind == log_softmax;
  if ((is_scan || is_topk) && node.axis != rank(x) - 1) {
    Shape swapped(rank(x));
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped[node.axis], swapped.back());
    return permute(along(kind, permute(x, swapped), -1, extent), swapped);
  }
  if (!is_scan) node.shape[node.axis] = extent;
  if (kind == sum || kind == cumsum) node.domain = std::max(graph_[x].domain, Domain::integer);
  if (kind == amax || kind == topk_values) node.domain = graph_[x].domain;
  if (kind == topk_indices) node.domain = Domain::integer;
  if (const std::optional<NodeId> known = recognise(*this, node)) return *known;
  return this->add(std::move(node));
}

NodeId Builder::matmul(NodeId a, NodeId b) {
  const Shape left = shape(a);
  const Shape right = shape(b);
  if (left.empty() || right.empty() || left.back() != right[std::max(rank(b) - 2, 0)]) {
    throw InputError(
        fmt::format("shapes {} and {} do not multiply as matrices", to_text(left), to_text(right)));
  }
  const NodeId product = batched_product(left.size() == 1 ? reshape(a, {1, left[0]}) : a,
                                         right.size() == 1 ? reshape(b, {right[0], 1}) : b);
  Shape result = shape(product);
  if (left.size() == 1) result.erase(result.end() - 2);
  if (right.size() == 1) result.pop_back();
  return reshape(product, result);
}

NodeId Builder::batched_product(NodeId a, NodeId b) {
  const Shape left = shape(a);
  const Shape right = shape(b);
  const Shape batch =
      common_shape({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto batched = [&](std::int64_t rows, std::int64_t cols) {
    Shape whole = batch;
    whole.insert(whole.end(), {rows, cols});
    return whole;
  };
  const std::int64_t rows = left.end()[-2];
  a = broadcast(a, batched(rows, left.back()));
  if (right.size() > 2) b = broadcast(b, batched(left.back(), right.back()));
  Node node{Kind::matmul,
            {a, b},
            batched(rows, right.back()),
            std::max({graph_[a].domain, graph_[b].domain, Domain::integer})};
  if (const std::optional<NodeId> known = recognise(*this, node)) return *known;
  return add(std::move(node));
}

Node Builder::as_view(NodeId x) const {
  const Node& node = graph_[x];
  if (node.kind == Kind::view) return node;
  return {.kind = Kind::view,
          .operands = {x},
          .shape = node.shape,
          .domain = node.domain,
          .strides = dense_strides(node.shape)};
}

NodeId Builder::view(Node node) {
  // Equal views must have equal strides to be found as one node.
  for (std::size_t axis = 0; axis < node.shape.size(); ++axis) {
    if (node.shape[axis] == 1) node.strides[axis] = 0;
  }
  const Node& operand = graph_.operand(node, 0);
  if (node.shape == operand.shape && is_reshape(node, operand)) return node.operands[0];
  return add(std::move(node));
}

NodeId Builder::broadcast(NodeId x, const Shape& wanted) {
  if (shape(x) == wanted) return x;
  if (common_shape(shape(x), wanted) != wanted) {
    throw InputError(
        fmt::format("shape {} does not broadcast to {}", to_text(shape(x)), to_text(wanted)));
  }
  Node node = as_view(x);
  for (std::size_t axis = 0; axis < node.shape.size(); ++axis) {
    if (node.shape[axis] == 1) node.strides[axis] = 0;
  }
  node.strides.insert(node.strides.begin(), wanted.size() - node.shape.size(), 0);
  node.shape = wanted;
  return view(std::move(node));
}

NodeId Builder::reshape(NodeId x, Shape wanted) {
  const auto mismatch = [&, asked = wanted] {
    return InputError(
        fmt::format("shape {} cannot be reshaped to {}", to_text(shape(x)), to_text(asked)));
  };
  const std::int64_t size = graph_[x].size();
  if (const auto open = std::ranges::find(wanted, -1); open != wanted.end()) {
    *open = 1;
    if (std::ranges::min(wanted) <= 0) throw mismatch();
    *open = size / TensorType{DType::f32, wanted}.element_count();
  }
  if (TensorType{DType::f32, wanted}.element_count() != size) throw mismatch();

  Node node = as_view(x);
  // Axes of extent 1 come and go in any view. Other changes need the elements in order.
  Shape strides(wanted.size());
  std::size_t from = 0;
  bool keeps_axes = true;
  for (std::size_t axis = 0; axis < wanted.size() && keeps_axes; ++axis) {
    if (wanted[axis] == 1) continue;
    while (from < node.shape.size() && node.shape[from] == 1) ++from;
    keeps_axes = from < node.shape.size() && node.shape[from] == wanted[axis];
    if (keeps_axes) strides[axis] = node.strides[from++];
  }
  if (!keeps_axes && !is_reshape(node, graph_.operand(node, 0))) {
    node.operands = {x};
    node.offset = 0;
  }
  node.strides = keeps_axes ? strides : dense_strides(wanted);
  node.shape = std::move(wanted);
  return view(std::move(node));
}

NodeId Builder::permute(NodeId x, const Shape& axes) {
  const Node before = as_view(x);
  Node node = before;
  std::vector<bool> is_taken(before.shape.size());
  for (std::size_t i = 0; i < axes.size() && i < is_taken.size(); ++i) {
    const int axis = axis_of(x, axes[i]);
    is_taken[axis] = true;
    node.shape[i] = before.shape[axis];
    node.strides[i] = before.strides[axis];
  }
  if (std::count(is_taken.begin(), is_taken.end(), true) != std::ssize(axes) ||
      axes.size() != is_taken.size()) {
    throw InputError(fmt::format("{} does not name each axis of shape {} once", to_text(axes),
                                 to_text(before.shape)));
  }
  return view(std::move(node));
}

NodeId Builder::cat(std::vector<NodeId> parts, std::int64_t axis) {
  if (parts.empty()) throw InputError("there is nothing to join");
  Node node{.kind = Kind::cat,
            .shape = shape(parts[0]),
            .domain = Domain::boolean,
            .axis = axis_of(parts[0], axis)};
  node.shape[node.axis] = 0;
  for (const NodeId part : parts) {
    Shape others = shape(part);
    const std::int64_t extent = others.size() == node.shape.size()
                                    ? std::exchange(others[node.axis], node.shape[node.axis])
                                    : 0;
    if (others != node.shape) {
      throw InputError(fmt::format("shapes {} and {} do not join along axis {}",
                                   to_text(shape(parts[0])), to_text(shape(part)), axis));
    }
    node.shape[node.axis] += extent;
    node.domain = std::max(node.domain, graph_[part].domain);
  }
  node.operands = std::move(parts);
  return add(std::move(node));
}

NodeId Builder::scatter(Kind kind, NodeId x, std::int64_t axis, NodeId index, NodeId source) {
  if (graph_[index].domain != Domain::integer || rank(index) != 1) {
    throw InputError(fmt::format("the index must be a vector of integers, but its shape is {}{}",
                                 to_text(shape(index)),
                                 rank(index) == 1 ? ", of other values" : ""));
  }
  Node node{.kind = kind, .shape = shape(x), .axis = axis_of(x, axis)};
  Shape slices = node.shape;
  slices[node.axis] = shape(index)[0];
  node.operands = {x, index, broadcast(source, slices)};
  node.domain = std::max({graph_[x].domain, graph_[source].domain,
                          kind == Kind::index_add ? Domain::integer : Domain::boolean});
  return add(std::move(node));
}

Graph Builder::finish(std::vector<NamedNode> lines, std::vector<GraphOutput> outputs) && {
  std::vector<bool> is_used(graph_.nodes.size());
  for (const GraphOutput& output : outputs) is_used[output.node] = true;
  for (NodeId id = static_cast<NodeId>(is_used.size()) - 1; id >= 0; --id) {
    if (!is_used[id]) continue;
    for (const NodeId each : graph_[id].operands) is_used[each] = true;
  }
  Graph kept;
  std::vector<NodeId> moved(is_used.size());
  for (std::size_t id = 0; id < is_used.size(); ++id) {
    if (!is_used[id]) continue;
    moved[id] = static_cast<NodeId>(kept.nodes.size());
    for (NodeId& each : kept.nodes.emplace_back(std::move(graph_.nodes[id])).operands)
      each = moved[each];
  }
  std::erase_if(lines, [&](const NamedNode& line) { return !is_used[line.node]; });
  for (NamedNode& line : lines) line.node = moved[line.node];
  for (GraphOutput& output : outputs) output.node = moved[output.node];
  kept.lines = std::move(lines);
  kept.outputs = std::move(outputs);
  return kept;
}

}  // namespace halfcheck::formula
