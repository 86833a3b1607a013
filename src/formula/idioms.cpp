#include "formula/idioms.hpp"

#include <map>

namespace halfcheck::formula {
namespace {

using enum Kind;

struct Line {
  NodeId x;
  int axis;

  friend bool operator==(const Line&, const Line&) = default;
};

// Tests of what a node is. Each looks through broadcasts of constants and of reductions.
class Matcher {
 public:
  explicit Matcher(Builder& builder) : b_(builder) {}

  std::optional<NodeId> match(const Node& node) {
    switch (node.kind) {
      case divide: return quotient(node.operands[0], node.operands[1]);
      case multiply: return either_way(node, &Matcher::product);
      case add: return either_way(node, &Matcher::total);
      case subtract: return difference(node.operands[0], node.operands[1]);
      case power: return raised(node.operands[0], node.operands[1]);
      case sum:
      case mean: return moment(node);
      case matmul: return weighted_values(node);
      default: return std::nullopt;
    }
  }

 private:
  using Rule = std::optional<NodeId> (Matcher::*)(NodeId, NodeId);

  std::optional<NodeId> either_way(const Node& node, Rule rule) {
    const std::optional<NodeId> found = (this->*rule)(node.operands[0], node.operands[1]);
    return found ? found : (this->*rule)(node.operands[1], node.operands[0]);
  }

  NodeId operand(NodeId id, int which = 0) const { return b_[id].operands[which]; }
  bool is(NodeId id, Kind kind) const { return b_[id].kind == kind; }
  bool is(NodeId id, std::string_view name) const {
    return is(id, function) && b_[id].function->name == name;
  }

  std::optional<double> constant_of(NodeId id) const {
    const Node& node = b_[b_.graph().behind_views(id)];
    return node.kind == constant && node.name.empty() ? std::optional(node.value) : std::nullopt;
  }

  // What a node repeats along its axes, which is the node itself if it is no plain broadcast.
  NodeId unbroadcast(NodeId id) const {
    const Node& node = b_[id];
    if (node.kind != view || node.offset != 0) return id;
    const Shape& source = b_[operand(id)].shape;
    if (source.size() != node.shape.size()) return id;
    const Shape dense = dense_strides(source);
    for (std::size_t axis = 0; axis < source.size(); ++axis) {
      const bool is_kept = source[axis] == node.shape[axis] && node.strides[axis] == dense[axis];
      if (source[axis] == 1 ? node.strides[axis] != 0 : !is_kept) return id;
    }
    return operand(id);
  }

  std::optional<Line> reduction(NodeId id, Kind kind) const {
    id = unbroadcast(id);
    return is(id, kind) ? std::optional(Line{operand(id), b_[id].axis}) : std::nullopt;
  }

  // x - amax(x), or x - mean(x).
  std::optional<Line> centred(NodeId id, Kind centre) const {
    if (!is(id, subtract)) return std::nullopt;
    const std::optional<Line> line = reduction(operand(id, 1), centre);
    return line && line->x == operand(id) ? line : std::nullopt;
  }

  // sum(exp(x - amax(x))).
  std::optional<Line> partition(NodeId id) const {
    const std::optional<Line> terms = reduction(id, sum);
    if (!terms || !is(terms->x, "exp")) return std::nullopt;
    const std::optional<Line> line = centred(operand(terms->x), amax);
    return line && line->axis == terms->axis ? line : std::nullopt;
  }

  std::optional<Line> log_partition(NodeId id) const {
    id = unbroadcast(id);
    return is(id, "log") ? partition(operand(id)) : std::nullopt;
  }

  // The x of 1 + exp(-x).
  std::optional<NodeId> logistic_denominator(NodeId id) const {
    for (int one = 0; is(id, add) && one < 2; ++one) {
      const NodeId growth = operand(id, 1 - one);
      if (constant_of(operand(id, one)) == 1 && is(growth, "exp") && is(operand(growth), negate))
        return operand(operand(growth));
    }
    return std::nullopt;
  }

  std::optional<NodeId> normalised(NodeId terms, NodeId total) {
    const std::optional<Line> line = partition(total);
    if (!line) return std::nullopt;
    const NodeId powers = operand(unbroadcast(total));
    if (terms == powers) return b_.along(softmax, line->x, line->axis);
    // (exp(x - max) @ v) / sum, as FlashAttention orders it.
    if (!is(terms, matmul) || uncast(operand(terms)) != powers || line->axis != b_.rank(powers) - 1)
      return std::nullopt;
    const NodeId values = operand(terms, 1);
    return b_.matmul(b_.along(softmax, line->x, line->axis), values);
  }

  std::optional<NodeId> quotient(NodeId a, NodeId b) {
    if (const std::optional<NodeId> found = normalised(a, b)) return found;
    if (const std::optional<NodeId> x = logistic_denominator(b)) {
      if (constant_of(a) == 1) return b_.apply("sigmoid", *x);
      if (a == *x) return b_.apply("silu", *x);
    }
    if (is(a, sum) && constant_of(b) == static_cast<double>(b_.shape(operand(a))[b_[a].axis]))
      return b_.along(mean, operand(a), b_[a].axis);
    return std::nullopt;
  }

  std::optional<NodeId> product(NodeId a, NodeId b) {
    if (is(b, "sigmoid") && operand(b) == a) return b_.apply("silu", a);
    const NodeId factor = unbroadcast(b);
    if (is(factor, divide) && constant_of(operand(factor)) == 1)
      return normalised(a, operand(factor, 1));
    return std::nullopt;
  }

  std::optional<NodeId> total(NodeId a, NodeId b) {
    if (constant_of(a) == 1 && is(b, "tanh")) return b_.apply("one_plus_tanh", operand(b));
    const std::optional<Line> line = log_partition(b);
    if (line && is(a, amax) && reduction(a, amax) == line)
      return b_.along(logsumexp, line->x, line->axis);
    return std::nullopt;
  }

  std::optional<NodeId> difference(NodeId a, NodeId b) {
    const std::optional<Line> line = log_partition(b);
    if (line && centred(a, amax) == line) return b_.along(log_softmax, line->x, line->axis);
    return std::nullopt;
  }

  std::optional<NodeId> raised(NodeId base, NodeId exponent) {
    const std::optional<double> n = constant_of(exponent);
    if (!n)
      return constant_of(base) == 2 ? std::optional(b_.apply("exp2", exponent)) : std::nullopt;
    if (*n == 1) return base;
    if (*n == 0.5) return b_.apply("sqrt", base);
    if (*n == -0.5) return b_.apply("rsqrt", base);
    if (*n == 0 || *n != std::floor(*n) || std::abs(*n) > 8) return std::nullopt;
    NodeId result = base;
    for (int factors = 1; factors < std::abs(*n); ++factors)
      result = b_.elementwise(multiply, {result, base});
    return *n > 0 ? result : b_.elementwise(divide, {b_.constant(1), result});
  }

  // The sum or the mean of (x - mean(x))^2.
  std::optional<NodeId> moment(const Node& node) {
    const NodeId square = node.operands[0];
    if (!is(square, multiply) || operand(square) != operand(square, 1)) return std::nullopt;
    const std::optional<Line> line = centred(operand(square), mean);
    if (!line || line->axis != node.axis) return std::nullopt;
    const NodeId squares = b_.along(squared_deviations, line->x, line->axis);
    if (node.kind == sum) return squares;
    const auto count = static_cast<double>(b_.shape(line->x)[line->axis]);
    return b_.elementwise(divide, {squares, b_.constant(count)});
  }

  NodeId uncast(NodeId id) const { return is(id, may_round) ? operand(id) : id; }

  // As the weights of attention with a sink or with dropout have.
  bool has_softmax_factor(NodeId id, int depth_left = 6) const {
    if (is(id, softmax)) return true;
    const auto in = [&](int which) {
      return depth_left > 0 && has_softmax_factor(operand(id, which), depth_left - 1);
    };
    if (is(id, multiply)) return in(0) || in(1);
    if (is(id, where)) return in(1) || in(2);
    return (is(id, view) || is(id, may_round) || is(id, divide)) && in(0);
  }

  std::optional<NodeId> weighted_values(Node node) {
    const NodeId weights = uncast(node.operands[0]);
    const DType dtype = weights == node.operands[0] ? b_.dtype() : b_[node.operands[0]].dtype;
    if (!is(weights, softmax) || b_[weights].axis != b_.rank(weights) - 1) {
      if (!has_softmax_factor(weights) || (dtype != DType::f16 && dtype != DType::bf16))
        return std::nullopt;
      node.operands[0] =
          b_.elementwise({.kind = may_round, .operands = {weights}, .dtype = dtype, .value = 1});
      return b_.add(std::move(node));
    }
    node.kind = attention;
    node.dtype = dtype;
    node.operands[0] = operand(weights);
    return b_.add(std::move(node));
  }

  Builder& b_;
};

NodeId as_stored(Builder& builder, NodeId id, DType dtype, std::map<NodeId, NodeId>& done) {
  if (const auto found = done.find(id); found != done.end()) return found->second;
  Node node = builder[id];
  const auto store = [&](std::size_t which) {
    node.operands[which] = as_stored(builder, node.operands[which], dtype, done);
  };
  switch (node.kind) {
    case may_round:
      return done[id] =
                 node.dtype == dtype ? as_stored(builder, node.operands[0], dtype, done) : id;
    case view:
    case gather:
    case negate:
    case abs:
    case amax: store(0); break;
    case index_copy:
      store(0);
      store(2);
      break;
    case where:
    case maximum:
    case minimum:
    case cat:
      for (std::size_t i = node.kind == where ? 1 : 0; i < node.operands.size(); ++i) store(i);
      break;
    default: return id;
  }
  return done[id] = builder.add(std::move(node));
}

}  // namespace

std::optional<NodeId> recognise(Builder& builder, const Node& node) {
  return Matcher(builder).match(node);
}

NodeId as_gathered(Builder& builder, NodeId id) {
  Node node = builder[id];
  if (node.kind == log_softmax) {
    const NodeId x = node.operands[0];
    return builder.elementwise(subtract, {x, builder.along(logsumexp, x, node.axis)});
  }
  if (node.kind != view && node.kind != negate && node.kind != may_round) return id;
  node.operands[0] = as_gathered(builder, node.operands[0]);
  return builder.add(std::move(node));
}

NodeId as_stored(Builder& builder, NodeId id, DType dtype) {
  std::map<NodeId, NodeId> done;
  return as_stored(builder, id, dtype, done);
}

}  // namespace halfcheck::formula
