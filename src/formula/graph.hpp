#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formula/functions.hpp"
#include "formula/position.hpp"
#include "tensor/tensor.hpp"

// A formula for one case: every shape is known, and every test of an attribute is decided.
namespace halfcheck::formula {

using NodeId = int;

enum class Kind : std::uint8_t {
  input,     // `name`, of type `dtype`.
  constant,  // `value`, with no axes. If it has a `name`, it is `unspecified`: any value is right.
  arange,    // Each element's row-major index.

  // Elementwise. Each operand has the node's shape.
  negate,
  abs,
  add,
  subtract,
  multiply,
  divide,
  power,
  function,  // `function` of the operand.
  maximum,   // NaN wins, as in PyTorch.
  minimum,
  where,  // Condition, if true, if false.
  // A cast to `dtype` of 16 bits or more: a kernel may make it or not. If `value` is 1, these are a
  // softmax's weights, which it may also round before they are normalised.
  may_round,
  logical_and,
  logical_or,
  logical_not,
  is_nan,
  checked_index,  // Into `value` elements: wrapped if negative, and NaN if out of range.
  // Elementwise steps, whose result jumps as an operand moves.
  less,
  less_equal,
  equal,
  floor,
  quantise,  // A cast to `dtype`, an integer or 8 bits or fewer, to nearest even.
  floor_divide,
  remainder,

  // Along `axis` of the operand. A reduction keeps the axis, with extent 1.
  sum,
  mean,
  squared_deviations,  // sum((x - mean(x))^2)
  amax,
  logsumexp,
  // These are always along the last axis.
  cumsum,
  softmax,
  log_softmax,
  topk_values,   // Largest first.
  topk_indices,  // If `value` is 1, in any order.

  matmul,  // [batch..., m, k] and [batch..., k, n]. The second may have no batch axes.
  // softmax(scores, -1) @ v, from scores and v, shaped as matmul's operands. The weights may be
  // rounded to `dtype`.
  attention,

  view,    // Element i of the operand, where i = offset + sum(coordinate * stride).
  gather,  // out[i] = x[starts[i / n] + i % n], from x and starts, where n = size / starts' size.
  cat,     // Along `axis`.
  // x, index, source: along `axis`, slice j of source goes to slice index[j] of x, unless that is
  // negative.
  index_add,
  index_copy,
};

constexpr bool is_elementwise(Kind kind) { return Kind::negate <= kind && kind <= Kind::remainder; }
constexpr bool is_step(Kind kind) { return Kind::less <= kind && kind <= Kind::remainder; }
constexpr bool is_along_axis(Kind kind) { return Kind::sum <= kind && kind <= Kind::topk_indices; }

// Arithmetic on booleans and integers is exact.
enum class Domain : std::uint8_t { boolean, integer, real };

struct Node {
  Kind kind;
  std::vector<NodeId> operands;
  Shape shape;
  Domain domain = Domain::real;

  // Each is set only for the kinds that name it.
  std::string name;
  DType dtype = DType::f32;
  double value = 0;
  const Function* function = nullptr;
  int axis = 0;
  std::int64_t offset = 0;
  Shape strides;

  Position position;  // Of the text that first made it.

  std::int64_t size() const;
};

// A shape as [outer, extent, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis);

  std::int64_t outer = 1;
  std::int64_t extent;
  std::int64_t inner = 1;
};

struct NamedNode {
  std::string name;
  NodeId node;
};

struct GraphOutput {
  std::string name;
  NodeId node;  // It has the output's elements in order, but may have further axes of extent 1.
  TensorType type;
};

struct Graph {
  // Operands come before their users, equal expressions are one node, and each feeds an output.
  std::vector<Node> nodes;
  std::vector<NamedNode> lines;  // The lines whose values are still nodes, in order.
  std::vector<GraphOutput> outputs;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  const Node& operand(const Node& node, int which) const { return nodes[node.operands[which]]; }
  const GraphOutput& output(std::string_view name) const;  // Throws InputError.

  // For each node, whether `result` is computed from it. That includes `result` itself.
  std::vector<bool> feeding(NodeId result) const;
  // The node whose elements a chain of views shows.
  NodeId behind_views(NodeId id) const;
};

// Whether a view only reshapes its operand.
bool is_reshape(const Node& view, const Node& operand);
// The operand's element that a view shows at `index`.
std::int64_t viewed_index(const Node& view, std::int64_t index);

}  // namespace halfcheck::formula
