#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "formula/lookup.hpp"
#include "formula/stream.hpp"

namespace halfcheck::formula {

// Computes a graph's estimates under one contract. Elementwise nodes and moves are streamed in
// batches; reductions and products are computed whole, once, and held. Safe for several threads.
class Engine {
 public:
  // The graph and the inputs must outlive it.
  Engine(const Graph& graph, const Tensors& inputs, const Tensors& results,
         const Contract& contract);

  const Graph& graph() const { return graph_; }
  const Contract& contract() const { return contract_; }
  const Tensor& input(const Node& node) const { return inputs_.at(node.name); }
  // Whether no element can have an error, whatever the inputs.
  bool is_exact(NodeId id) const { return facts_[id].is_exact; }
  // Whether it is computed whole, unless a RowPlan has a better way.
  bool is_held(NodeId id) const { return facts_[id].is_held; }
  // Whether its stream has a step that may have two answers.
  bool is_open(NodeId id) const { return facts_[id].is_open; }
  // Whether its stream has an allowed rounding, so that it depends on Reading::casts.
  bool has_casts(NodeId id) const { return facts_[id].has_casts; }

  // Returns how many elements had two answers.
  std::int64_t describe_output(int output, Expectation& expect);
  const Field& held(NodeId id);
  void hold(NodeId id, Field field);
  bool is_computed(NodeId id);

  // Opening a stream computes the held nodes that it reads, on all cores. So open one before a
  // parallel loop in which each thread opens its own.
  StreamPointer open(NodeId id, Reading& reading);
  // The same, even if the node is held.
  StreamPointer open_computed(NodeId id, Reading& reading);
  // Whether an elementwise node is computed with its elementwise users, in one loop over batches.
  bool is_fused(NodeId id, const Reading& reading) const;

  // Null for a node that is computed, not looked up.
  const Lookup* lookup(NodeId id) const {
    return facts_[id].lookup ? &*facts_[id].lookup : nullptr;
  }
  const Field& table(NodeId id);

  // Whether a cast does nothing but what storing the output does.
  bool is_only_stored(NodeId id, const Reading& reading) const {
    return reading.output >= 0 && only_stored_[reading.output][id] && !facts_[id].settled_by;
  }

  // The subject's own values of a node, where an output shows them.
  const Tensor* own(NodeId id) const;
  // Keeps a tensor for as long as the engine lives.
  const Tensor& keep(Tensor tensor);

 private:
  struct Facts {
    bool is_exact = true;
    bool is_open = false;
    bool has_casts = false;
    bool is_held = false;
    std::optional<Lookup> lookup;
    double streams = 1;  // An upper bound on the streams that opening it creates.
    // The first output, if any, that shows this node; and the subject's values, if they are wanted.
    int shown_by = -1;
    std::optional<Tensor> own;
    // For a step that several outputs share: the node whose own values settle it for them all.
    std::optional<NodeId> settled_by;
  };
  struct Slot {
    std::mutex lock;
    std::optional<Field> field;
  };

  void trace_own(int output, const Tensor& result);
  void find_facts(NodeId id);
  void find_shared_steps();
  std::int64_t count_outputs_fed(NodeId id) const;
  bool is_settled(NodeId id, const Reading& reading) const;
  bool may_take_own(NodeId id, const Reading& reading) const;
  bool is_rounded_for_others(NodeId id) const;

  void compute(NodeId id, Expectation& expect);
  std::int64_t push_stream(NodeId id, int output, Expectation& expect);
  Field settle(NodeId step);

  const Graph& graph_;
  const Tensors& inputs_;
  Contract contract_;
  std::vector<Facts> facts_;
  std::vector<std::vector<bool>> feeds_output_;
  std::vector<std::vector<bool>> only_stored_;
  std::vector<Slot> slots_;
  std::vector<Slot> tables_;
  std::mutex keeping_;
  std::deque<Tensor> kept_;
};

}  // namespace halfcheck::formula
