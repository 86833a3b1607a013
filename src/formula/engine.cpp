#include "formula/engine.hpp"

#include <algorithm>
#include <atomic>
#include <map>

#include "formula/nodes.hpp"
#include "formula/reordering.hpp"
#include "formula/row_plan.hpp"
#include "formula/steps.hpp"

namespace halfcheck::formula {
namespace {

using enum Kind;

// A node that is read many times over is held instead, unless it is larger than this.
constexpr std::int64_t max_held_for_reuse = 1 << 22;
// Each move opens its operands anew, so a chain of them could otherwise double the work at each
// link.
constexpr double max_streams = 256;

bool adds_no_error(const Node& node) {
  switch (node.kind) {
    case constant:
      return node.name.empty() && (node.domain != Domain::real || fits_f32(node.value));
    // An index may be out of range or repeated, and equal values may be ranked either way.
    case checked_index:
    case index_copy:
    case topk_indices:
    case quantise:
    case floor_divide:
    case remainder: return false;
    case input:
    case negate:
    case abs:
    case maximum:
    case minimum:
    case where:
    case floor:
    case amax:
    case topk_values: return true;
    default: return is_move(node.kind) || node.domain != Domain::real;
  }
}

NodeId behind_reshapes(const Graph& graph, NodeId id) {
  while (graph[id].kind == view && is_reshape(graph[id], graph.operand(graph[id], 0)))
    id = graph[id].operands[0];
  return id;
}

// The casts to an output's own type that reach it only through moves and choices.
std::vector<bool> only_stored(const Graph& graph, const GraphOutput& output) {
  const std::vector<bool> feeds = graph.feeding(output.node);
  std::vector<bool> is_stored = feeds;
  for (NodeId id = output.node; id >= 0; --id) {
    const Node& node = graph[id];
    if (!feeds[id]) continue;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const bool is_selector = node.kind == where ? i == 0 : node.kind != cat && i == 1;
      const bool passes_on =
          is_stored[id] && (is_move(node.kind) || node.kind == where) && !is_selector;
      if (!passes_on) is_stored[node.operands[i]] = false;
    }
    is_stored[id] = is_stored[id] && node.kind == quantise && node.dtype == output.type.dtype;
  }
  return is_stored;
}

// For each node, whether it only moves elements of inputs.
std::vector<bool> copies(const Graph& graph) {
  std::vector<bool> is_copy;
  for (const Node& node : graph.nodes) {
    const auto copied = [&](int which) { return is_copy[node.operands[which]]; };
    is_copy.push_back(node.kind == input ||
                      ((node.kind == view || node.kind == gather) && copied(0)) ||
                      (node.kind == index_copy && copied(0) && copied(2)));
  }
  return is_copy;
}

// A copy, or one IEEE add or multiply, has one result, down to a tie and the sign of a zero. fp8
// overflow has two.
bool has_exact_bits(const Graph& graph, const GraphOutput& output) {
  const FloatFormat* const format = info(output.type.dtype).format;
  const Node& node = graph[graph.behind_views(output.node)];
  if (format == nullptr || format->bits() < 16 || node.domain != Domain::real) return false;
  const bool is_basic = node.kind == add || node.kind == subtract || node.kind == multiply;
  const std::vector<bool> is_copy = copies(graph);
  return is_basic ? is_copy[node.operands[0]] && is_copy[node.operands[1]] : is_copy[output.node];
}

// The node's estimates, or as a step's other answer, the values that the subject stored for it.
class OwnOrExact : public Stream {
 public:
  OwnOrExact(StreamPointer computed, const Tensor& own, NodeId step, Reading& reading)
      : computed_(std::move(computed)), own_(own), step_(step), reading_(reading) {}

  void read(Run run, EstimateSpan out) override {
    computed_->read(run, out);
    for (std::int64_t i = 0; i < run.count; ++i) {
      const double own = own_.at(run[i]);
      const double distance = std::abs(own - out.value[i]);
      if (!(distance > out.error[i])) continue;
      const Side side = reading_.side_of(step_);
      if (side != Side::low)
        out.set(i, side == Side::high ? exact(own) : Estimate{out.value[i], distance});
    }
  }

 private:
  StreamPointer computed_;
  const Tensor& own_;
  NodeId step_;
  Reading& reading_;
};

}  // namespace

Engine::Engine(const Graph& graph, const Tensors& inputs, const Tensors& results,
               const Contract& contract)
    : graph_(graph),
      inputs_(inputs),
      contract_(contract),
      facts_(graph.nodes.size()),
      slots_(graph.nodes.size()),
      tables_(graph.nodes.size()) {
  for (const GraphOutput& output : graph.outputs) {
    feeds_output_.push_back(graph.feeding(output.node));
    only_stored_.push_back(only_stored(graph, output));
  }
  for (int output = 0; output < std::ssize(graph.outputs); ++output) {
    const auto result = results.find(graph.outputs[output].name);
    if (result != results.end() && result->second.type() == graph.outputs[output].type)
      trace_own(output, result->second);
  }
  for (NodeId id = 0; id < std::ssize(facts_); ++id) find_facts(id);
  find_shared_steps();
}

// Follows an output's elements back through the moves that lay them out, such as a swizzle of
// scales.
void Engine::trace_own(int output, const Tensor& result) {
  const auto feeds_another = [&](NodeId id) {
    const std::vector<bool> sources = graph_.feeding(id);
    for (NodeId each = 0; each <= id; ++each) {
      const auto count = count_outputs_fed(each);
      const Kind kind = graph_[each].kind;
      if (sources[each] &&
          ((count > 1 && !is_leaf(kind) && !is_move(kind)) || kind == topk_indices))
        return true;
    }
    return false;
  };
  std::map<NodeId, Tensor, std::greater<>> shown = {{graph_.outputs[output].node, result}};
  for (const auto& [id, own] : shown) {
    if (!feeds_another(id)) continue;
    const Node& node = graph_[id];
    if (!facts_[id].own) facts_[id] = {.shown_by = output, .own = own};
    const auto place_of = [&, &own = own](NodeId operand) -> Tensor& {
      return shown.try_emplace(operand, TensorType{own.dtype(), graph_[operand].shape})
          .first->second;
    };
    const bool is_whole_cast =
        node.kind == quantise && graph_.operand(node, 0).domain != Domain::real;
    if (is_whole_cast || (node.kind == view && is_reshape(node, graph_.operand(node, 0)))) {
      shown.emplace(node.operands[0], own);
    } else if (node.kind == view && node.size() >= graph_.operand(node, 0).size()) {
      Tensor& source = place_of(node.operands[0]);
      for (std::int64_t i = 0; i < node.size(); ++i)
        source.set_bits(viewed_index(node, i), own.bits(i));
    } else if (node.kind == cat) {
      const AroundAxis around(node.shape, node.axis);
      std::int64_t start = 0;
      for (const NodeId part : node.operands) {
        Tensor& source = place_of(part);
        const std::int64_t width = graph_[part].shape[node.axis] * around.inner;
        for (std::int64_t i = 0; i < source.size(); ++i)
          source.set_bits(i,
                          own.bits(i / width * around.extent * around.inner + start + i % width));
        start += width;
      }
    }
  }
}

std::int64_t Engine::count_outputs_fed(NodeId id) const {
  return std::ranges::count_if(feeds_output_, [&](const auto& feeds) { return feeds[id]; });
}

// Stored in fewer bits than it is computed in, so a kernel may go on from either value.
bool Engine::is_rounded_for_others(NodeId id) const {
  const Facts& facts = facts_[id];
  const Node& node = graph_[id];
  if (!facts.own || size_of(facts.own->dtype()) >= 4 || node.domain != Domain::real) return false;
  if (is_move(node.kind) || node.kind == quantise || facts.is_exact) return false;
  return count_outputs_fed(id) > 1;
}

void Engine::find_facts(NodeId id) {
  const Node& node = graph_[id];
  Facts& facts = facts_[id];
  const bool is_streamed = is_elementwise(node.kind) || is_move(node.kind);
  facts.is_held = !is_streamed && !is_leaf(node.kind) && !is_line(node.kind);
  facts.has_casts = node.kind == may_round;
  bool has_exact_operands = true;
  for (const NodeId each : node.operands) {
    Facts& operand = facts_[each];
    has_exact_operands = has_exact_operands && operand.is_exact;
    if (!is_streamed) continue;
    const Node& source = graph_[graph_.behind_views(each)];
    const bool is_reused = node.size() > graph_[each].size() && node.kind != cat &&
                           node.kind != index_copy && graph_[each].size() <= max_held_for_reuse &&
                           !operand.is_open;
    if (is_move(node.kind) && !is_leaf(source.kind) && (is_reused || operand.streams > max_streams))
      operand.is_held = true;
    if (operand.is_held && !is_rounded_for_others(each)) continue;
    facts.is_open = facts.is_open || operand.is_open;
    facts.has_casts = facts.has_casts || operand.has_casts;
    facts.streams += operand.streams;
  }
  if (is_elementwise(node.kind) && !facts.is_open) facts.lookup = Lookup::of(graph_, id);
  facts.is_exact = has_exact_operands && adds_no_error(node);
  facts.is_open =
      facts.is_open || (is_step(node.kind) && !has_exact_operands) || is_rounded_for_others(id);
}

// A step goes one way for all outputs. The earliest that shows its result, element for element,
// says which.
void Engine::find_shared_steps() {
  for (NodeId shown = 0; shown < std::ssize(facts_); ++shown) {
    if (!facts_[shown].own || !facts_[shown].is_open) continue;
    std::vector<bool> is_aligned(shown + 1);
    is_aligned[shown] = true;
    // A step that reaches it through a held node too cannot be tried both ways.
    std::vector<bool> is_behind_held(shown + 1);
    const std::vector<bool> feeds_shown = graph_.feeding(shown);
    for (NodeId id = shown; id >= 0; --id) {
      const Node& node = graph_[id];
      Facts& facts = facts_[id];
      if (feeds_shown[id] && (is_behind_held[id] || facts.is_held || is_line(node.kind))) {
        for (const NodeId each : node.operands) is_behind_held[each] = true;
        continue;
      }
      if (!is_aligned[id] || facts.settled_by) continue;
      if (!is_elementwise(node.kind) && behind_reshapes(graph_, id) == id) continue;
      for (const NodeId each : node.operands) is_aligned[each] = true;
      const auto users = count_outputs_fed(id);
      if (is_step(node.kind) && facts.is_open && users > 1) facts.settled_by = shown;
    }
  }
}

bool Engine::is_settled(NodeId id, const Reading& reading) const {
  const std::optional<NodeId>& shown = facts_[id].settled_by;
  return shown && facts_[*shown].shown_by != reading.output;
}

// Only a quantiser's codes may be made from its stored scale. Elsewhere that would be a rounding
// which the formula does not state.
bool Engine::may_take_own(NodeId id, const Reading& reading) const {
  if (reading.output < 0 || facts_[id].shown_by == reading.output || !is_rounded_for_others(id))
    return false;
  const DType type = graph_.outputs[reading.output].type.dtype;
  return size_of(type) == 1 || is_integer(type);
}

bool Engine::is_fused(NodeId id, const Reading& reading) const {
  const bool is_windowed = reading.windows != nullptr && reading.windows->plan().is_windowed(id);
  return is_elementwise(graph_[id].kind) && !facts_[id].is_held && !is_windowed &&
         !is_settled(id, reading) && !may_take_own(id, reading);
}

StreamPointer Engine::open(NodeId id, Reading& reading) {
  const RowPlan* const plan = reading.windows != nullptr ? &reading.windows->plan() : nullptr;
  const bool is_in_step = plan != nullptr && plan->is_in_step(id);
  StreamPointer stream;
  if (is_settled(id, reading) ||
      (!is_in_step && (facts_[id].is_held || is_line(graph_[id].kind)))) {
    stream = open_field(held(id));
  } else {
    stream = is_in_step && plan->is_windowed(id) ? reading.windows->open(id)
                                                 : open_computed(id, reading);
  }
  if (!may_take_own(id, reading)) return stream;
  // The node may be a step too, so this choice goes by another number.
  return std::make_unique<OwnOrExact>(std::move(stream), *facts_[id].own, ~id, reading);
}

StreamPointer Engine::open_computed(NodeId id, Reading& reading) {
  const Kind kind = graph_[id].kind;
  if (is_line(kind)) return open_lines(*this, id, reading.windows);
  if (is_reduction(kind)) return open_reduction(*this, id, reading.windows);
  return (is_elementwise(kind) ? open_elementwise : open_movement)(*this, id, reading);
}

void Engine::hold(NodeId id, Field field) {
  const std::scoped_lock lock(slots_[id].lock);
  if (!slots_[id].field) slots_[id].field = std::move(field);
}

bool Engine::is_computed(NodeId id) {
  const std::scoped_lock lock(slots_[id].lock);
  return slots_[id].field.has_value();
}

const Field& Engine::held(NodeId id) {
  Slot& slot = slots_[id];
  const std::scoped_lock lock(slot.lock);
  if (slot.field) return *slot.field;
  if (facts_[id].settled_by) return slot.field.emplace(settle(id));
  return slot.field.emplace(collect_field(graph_[id].size(), contract_,
                                          [&](Expectation& expect) { compute(id, expect); }));
}

const Field& Engine::table(NodeId id) {
  Slot& slot = tables_[id];
  const std::scoped_lock lock(slot.lock);
  return slot.field ? *slot.field : slot.field.emplace(tabulate(*this, id, *lookup(id)));
}

Field Engine::settle(NodeId step) {
  const NodeId shown = *facts_[step].settled_by;
  const auto describe = [&](std::int64_t first, std::int64_t end, Results* results) {
    Reading reading{.output = facts_[shown].shown_by};
    const StreamPointer judged = open_computed(shown, reading);
    const StreamPointer kept = open_computed(step, reading);
    NearestAnswer nearest(reading, *facts_[shown].own, *judged, kept.get());
    if (results == nullptr) return;
    results->push_pieces(end - first, [&](std::int64_t done, int count, EstimateSpan out) {
      nearest.read({first + done, count}, out);
    });
  };
  describe(0, 0, nullptr);  // Computes the held nodes first: see open().
  return collect_field(graph_[step].size(), contract_, [&](Expectation& expect) {
    expect.ranges(graph_[step].size(), 1, 0,
                  [&](std::int64_t first, std::int64_t end, Results& results) {
                    describe(first, end, &results);
                  });
  });
}

void Engine::compute(NodeId id, Expectation& expect) {
  const Kind kind = graph_[id].kind;
  if (graph_[id].size() == 0) return;
  if (kind == matmul) return describe_product(*this, id, expect);
  if (kind == attention) return describe_attention(*this, id, expect);
  if (is_attention_lse(graph_, id)) return describe_attention_lse(*this, id, expect);
  if (kind == index_add) return describe_index_add(*this, id, expect);
  if (kind == topk_values || kind == topk_indices) return describe_topk(*this, id, expect);
  push_stream(id, -1, expect);
}

std::int64_t Engine::push_stream(NodeId id, int output, Expectation& expect) {
  const Tensor* const got = output < 0 ? nullptr : expect.output();
  const bool is_ready = output >= 0 && (is_settled(id, {.output = output}) ||
                                        (facts_[id].is_held && is_computed(id)));
  const bool takes_nan = got != nullptr && may_turn_infinity_to_nan(graph_, id);
  RowPlan plan(*this, id);
  const std::int64_t size = graph_[id].size();
  const std::int64_t width = plan.window_size(size);
  std::atomic<std::int64_t> at_steps = 0;
  const auto push_windows = [&](std::int64_t first, std::int64_t end, Results* results) {
    Windows windows(*this, plan);
    Reading reading{.output = output, .windows = &windows};
    const StreamPointer stream = is_ready ? open_field(held(id)) : open_computed(id, reading);
    std::int64_t open = 0;
    for (std::int64_t start = first * width; start < end * width; start += width) {
      results->push_pieces(std::min(width, size - start),
                           [&](std::int64_t done, int count, EstimateSpan out) {
                             const Run run{start + done, count};
                             if (got == nullptr) return stream->read(run, out);
                             open += NearestAnswer(reading, *got, *stream).read(run, out);
                             if (takes_nan) take_nan_for_infinity(*got, run.first, count, out);
                           });
    }
    at_steps += open + reading.left_to_judge;
  };
  const std::int64_t parts = part_count(plan.work(), plan.windows());
  if (parts > 1) push_windows(0, 0, nullptr);  // Computes the held nodes first: see open().
  expect.parts(parts, [&](std::int64_t part, Results& results) {
    const std::int64_t first = plan.windows() * part / parts;
    results.seek(first * width);
    push_windows(first, plan.windows() * (part + 1) / parts, &results);
  });
  plan.hand_over(*this);
  return at_steps;
}

// A product that is itself the output gets its tightest bound, which looks at the output.
std::int64_t Engine::describe_output(int output, Expectation& expect) {
  const NodeId id = behind_reshapes(graph_, graph_.outputs[output].node);
  const Kind kind = graph_[id].kind;
  if (graph_[id].size() == 0) return 0;
  offer_addends(*this, id, expect);
  if (has_exact_bits(graph_, graph_.outputs[output])) expect.require_exact_bits();
  if (!facts_[id].is_held || is_elementwise(kind) || is_move(kind))
    return push_stream(id, output, expect);
  compute(id, expect);
  return 0;
}

const Tensor* Engine::own(NodeId id) const { return facts_[id].own ? &*facts_[id].own : nullptr; }

const Tensor& Engine::keep(Tensor tensor) {
  const std::scoped_lock lock(keeping_);
  return kept_.emplace_back(std::move(tensor));
}

}  // namespace halfcheck::formula
