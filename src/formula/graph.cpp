#include "formula/graph.hpp"

#include <algorithm>
#include <numeric>

#include "support/text.hpp"

namespace halfcheck::formula {

std::int64_t Node::size() const {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

AroundAxis::AroundAxis(const Shape& shape, int axis) : extent(shape[axis]) {
  for (int i = 0; i < axis; ++i) outer *= shape[i];
  for (int i = axis + 1; i < std::ssize(shape); ++i) inner *= shape[i];
}

const GraphOutput& Graph::output(std::string_view name) const {
  std::vector<std::string> names;
  for (const GraphOutput& each : outputs) {
    if (names.emplace_back(each.name) == name) return each;
  }
  throw InputError(unknown_name("output", name, names));
}

std::vector<bool> Graph::feeding(NodeId result) const {
  std::vector<bool> feeds(nodes.size());
  feeds[result] = true;
  for (NodeId id = result; id >= 0; --id) {
    if (!feeds[id]) continue;
    for (const NodeId each : nodes[id].operands) feeds[each] = true;
  }
  return feeds;
}

NodeId Graph::behind_views(NodeId id) const {
  while (nodes[id].kind == Kind::view) id = nodes[id].operands.front();
  return id;
}

bool is_reshape(const Node& view, const Node& operand) {
  if (view.kind != Kind::view || view.offset != 0 || view.size() != operand.size()) return false;
  std::int64_t dense = 1;
  for (int axis = static_cast<int>(view.shape.size()) - 1; axis >= 0; --axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != dense) return false;
    dense *= view.shape[axis];
  }
  return true;
}

std::int64_t viewed_index(const Node& view, std::int64_t index) {
  std::int64_t viewed = view.offset;
  for (int axis = static_cast<int>(view.shape.size()) - 1; axis >= 0; --axis) {
    viewed += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return viewed;
}

}  // namespace halfcheck::formula
