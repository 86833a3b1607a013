#pragma once

#include <optional>
#include <vector>

#include "formula/graph.hpp"

namespace halfcheck::formula {

// Makes a graph's nodes. Each method checks its operands' shapes, and throws InputError.
class Builder {
 public:
  explicit Builder(DType dtype) : dtype_(dtype) {}

  DType dtype() const { return dtype_; }  // The case's.
  const Node& operator[](NodeId id) const { return graph_[id]; }
  const Graph& graph() const { return graph_; }
  // A copy, since making a node may move the others.
  Shape shape(NodeId id) const { return graph_[id].shape; }
  int rank(NodeId id) const { return static_cast<int>(graph_[id].shape.size()); }
  void set_position(Position position) { position_ = position; }

  // The node as it is, or an equal one made earlier.
  NodeId add(Node node);

  NodeId input(const std::string& name, const TensorType& type);
  NodeId constant(double value, Domain domain = Domain::real);
  NodeId unspecified() {
    return add({.kind = Kind::constant, .name = "unspecified", .value = NAN});
  }
  NodeId arange(std::int64_t count);

  // Broadcasts the operands. `node` has the kind and its parameters.
  NodeId elementwise(Node node);
  NodeId elementwise(Kind kind, std::vector<NodeId> operands) {
    return elementwise({kind, std::move(operands)});
  }
  NodeId apply(std::string_view function, NodeId x);
  NodeId cast(NodeId x, DType dtype);

  // An axis may count from the end. `extent` is the result's, for topk.
  int axis_of(NodeId x, std::int64_t axis) const;
  NodeId along(Kind kind, NodeId x, std::int64_t axis, std::int64_t extent = 1);
  NodeId matmul(NodeId a, NodeId b);

  // x as a view of something, which may be itself, to be changed and then added.
  Node as_view(NodeId x) const;
  NodeId view(Node node);
  NodeId broadcast(NodeId x, const Shape& wanted);
  NodeId reshape(NodeId x, Shape wanted);  // One extent may be -1.
  NodeId permute(NodeId x, const Shape& axes);
  NodeId cat(std::vector<NodeId> parts, std::int64_t axis);
  NodeId scatter(Kind kind, NodeId x, std::int64_t axis, NodeId index, NodeId source);

  // Leaves out the nodes that feed no output.
  Graph finish(std::vector<NamedNode> lines, std::vector<GraphOutput> outputs) &&;

 private:
  NodeId batched_product(NodeId a, NodeId b);

  DType dtype_;
  Graph graph_;
  Position position_;
};

// As NumPy broadcasts them. Throws InputError.
Shape common_shape(const Shape& a, const Shape& b);
// Row-major.
Shape dense_strides(const Shape& shape);

}  // namespace halfcheck::formula
