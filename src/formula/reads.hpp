#pragma once

#include <functional>
#include <map>

#include "formula/dependence.hpp"
#include "formula/evaluation.hpp"

// Which elements a graph reads, and as which term of which sum. That depends on its integer and
// bool inputs, and never on a float's value.
namespace halfcheck::formula {

// An element's place in one of the lines that a node consumes. Only what is read counts.
struct LinePlace {
  std::int64_t position = 0;
  std::int64_t length = 0;  // 0 for an element that is in no line.
  std::int64_t line = 0;
};

// A set of a node's elements.
struct Elements {
  bool is_all = false;
  std::vector<std::uint8_t> some;  // Empty for all or for none.

  bool contains(std::int64_t index) const { return is_all || (!some.empty() && some[index] != 0); }
};

// An element is unread if it is never gathered, is sliced away or overwritten, or lies in the
// branch that `where` does not take.
//
// So is one that counts only with a softmax weight of 0, if integers such as lengths mask it: it
// may be memory that nobody wrote. Behind a causal or bool mask, and before a sliding window, lies
// real data, which sound kernels multiply by 0.
class Reads {
 public:
  Reads(const Graph& graph, const Tensors& inputs);

  const Elements& of(NodeId id) const { return read_[id]; }
  Elements of_input(std::string_view name) const;
  // Of each element of a feed's input. One that is in several lines is placed in the longest.
  std::function<LinePlace(std::int64_t index)> places(const Site& site, const Feed& feed);

 private:
  void pass_back(NodeId id);
  void pass_along_axis(NodeId id);
  void pass_product(NodeId id);
  void pass_scatter(NodeId id);
  // Marks as read what `visit` passes to its argument.
  template <class Visit>
  void mark(NodeId operand, Visit visit);
  void mark_same(NodeId user, NodeId operand, const std::vector<std::uint8_t>* except = nullptr,
                 bool excepted = true);

  const std::vector<double>& values(NodeId id);
  std::vector<std::uint8_t> truths(NodeId condition);
  std::vector<std::uint8_t> masked(NodeId id);
  void descend(const Edge& edge, std::vector<std::int64_t>& indices);

  const Graph& graph_;
  const Tensors& inputs_;
  std::vector<Origins> origins_;
  // For each node, what an integer mask makes of some elements: 0, minus infinity, or nothing.
  std::vector<std::optional<double>> masked_as_;
  std::vector<Elements> read_;
  std::optional<Evaluation> evaluation_;
  std::map<NodeId, std::vector<double>> values_;
};

// Whether some values of the indices leave part of an input unread.
bool may_leave_unread(const Graph& graph);

// The inputs, with 0 for each NaN or infinity that is unread but would reach an output through a
// weight of 0. For a graph with no such mask, they come back at once.
Tensors with_unread_zeroed(const Graph& graph, Tensors inputs);

// Throws InputError for an index that is read and out of range, or that index_copy is given twice.
void check_indices(const Graph& graph, const Tensors& inputs);

}  // namespace halfcheck::formula
