#pragma once

#include <vector>

#include "formula/graph.hpp"

// The places in a graph where kernels commonly go wrong.
namespace halfcheck::formula {

// The sums of real numbers that a node makes. A variance has two sites, for its mean and for its
// squares, and so has attention, for its values and for its weights.
struct SumSite {
  NodeId node;
  bool has_one_sign;    // Its terms cannot cancel: they are squares, exponentials or the like.
  std::int64_t length;  // The terms of each sum. For index_add, those of all its slices together.
  std::int64_t count;   // How many sums there are.

  friend auto operator<=>(const SumSite&, const SumSite&) = default;
};

// Those that `result` is computed from, in the graph's order.
std::vector<SumSite> sums_behind(const Graph& graph, NodeId result);

// A square root that a small constant keeps from zero: sqrt(x + eps), its reciprocal, or
// sqrt(x) + eps.
struct GuardedRoot {
  NodeId node;
  NodeId radicand;  // x.
  double eps;
  bool is_eps_inside;
  bool is_reciprocal;
};

std::vector<GuardedRoot> guarded_roots_behind(const Graph& graph, NodeId result);

// Whether a node's f32 value may have more bits than its operands have.
bool makes_new_bits(const Node& node);

}  // namespace halfcheck::formula
