#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formula/graph.hpp"

// What a graph's structure alone tells: which inputs feed the nodes where kernels go wrong, and how
// much work there is. reads.hpp tells what also depends on the values of indices.
namespace halfcheck::formula {

struct Edge {
  NodeId user;
  int operand;
};

// How an input reaches a tensor that is consumed along one axis.
struct Feed {
  std::string input;
  NodeId tensor;
  int axis;
  std::vector<Edge> path;  // From the tensor down to the input.
};

enum class Use : std::uint8_t {
  sum,      // Of terms or of products.
  squares,  // A variance or a sum of squares.
  logits,
  maximum,  // Or the top k.
  narrow_cast,
  comparison,
  function,
};

// A node that special inputs can put to the test, and the inputs that steer it.
struct Site {
  Use use;
  NodeId node;
  std::int64_t length;  // Along the lead's axis.
  Feed lead;
  // What the lead is multiplied by, term by term. For logits, that is in the product behind them.
  std::optional<Feed> factor;
  // With these inputs at 0 and at 1, the node sees the lead alone, times `gain`. For a sum, they
  // also leave its total as it is.
  std::set<std::string> addends;
  std::set<std::string> multipliers;
  double gain = 1;

  bool is_exact = true;  // No rounding or function lies between those inputs and the node.
  bool is_final = true;  // Nor between a sum and the outputs, except scaling by constants.
  // What is added to a variance, or what a value is compared with.
  std::optional<double> constant;
  DType target = DType::f32;  // Of a cast.
};

// Which inputs a pattern may choose.
struct Freedom {
  std::set<std::string> any_value;
  std::set<std::string> powers_of_two;
};

// In the order of the nodes, and each once.
std::vector<Site> find_sites(const Graph& graph, const Freedom& freedom);

// Which kinds of input each node is computed from.
struct Origins {
  bool real = false;
  bool integer = false;
  bool boolean = false;

  bool any() const { return real || integer || boolean; }
};
std::vector<Origins> origins_of(const Graph& graph);

// The value of a node that is one finite or infinite number throughout.
std::optional<double> constant_value(const Graph& graph, NodeId id);

struct Work {
  // In matrix products and attention. As is customary, a causal mask halves them.
  double multiply_adds = 0;
  // The longest sum or scan behind the main output; for attention, its keys. 0 if there is none.
  std::int64_t summed_length = 0;
  std::int64_t largest_node = 0;  // In elements, of those that are computed.
  // The elements of matmuls' operands that come from functions or sums, and so carry errors.
  std::int64_t rounded_factors = 0;
  bool reduces = false;  // Whether any element is made from a whole line of others.
};
Work work_of(const Graph& graph);

}  // namespace halfcheck::formula
