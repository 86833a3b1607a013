#include "formula/row_plan.hpp"

#include <algorithm>
#include <numeric>

#include "formula/line_reader.hpp"
#include "formula/nodes.hpp"

namespace halfcheck::formula {
namespace {

constexpr std::int64_t usual_window = 1024;
// A longer row would not stay in cache.
constexpr std::int64_t max_window = 1 << 15;

// Whether a view repeats each element of its operand a number of times, which may be once.
bool keeps_order(Node view, const Node& operand) {
  while (!view.shape.empty() && view.strides.back() == 0) {
    view.shape.pop_back();
    view.strides.pop_back();
  }
  return operand.size() > 1 && is_reshape(view, operand);
}

bool reduces_rows(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return is_reduction(node.kind) && AroundAxis(node.shape, node.axis).inner == 1 &&
         !is_attention_lse(graph, id);
}

}  // namespace

RowPlan::RowPlan(Engine& engine, NodeId root) {
  plan(engine, root, true);
  if (work_ / rows_ > max_window) plan(engine, root, false);
  rows_per_window_ = std::max<std::int64_t>(usual_window / (work_ / rows_), 1);
  // Neighbouring columns are read together.
  if (const Node& node = engine.graph()[root]; is_reduction(node.kind) && !is_in_step(root)) {
    const AroundAxis around(engine.graph().operand(node, 0).shape, node.axis);
    work_ = std::max(work_, engine.graph().operand(node, 0).size());
    rows_per_window_ = LineReader::lines_per_block(around);
  }
  rows_per_window_ = std::min(rows_per_window_, rows_);
  for (NodeId id = 0; id < root; ++id) {
    if (!is_windowed(id) || !engine.is_held(id)) continue;
    nodes_[id].kept.emplace(engine.graph()[id].size());
    nodes_[id].has_window.resize(windows());
  }
}

void RowPlan::plan(Engine& engine, NodeId root, bool uses_windows) {
  constexpr NodeId unread = -1;
  constexpr NodeId several = -2;
  const Graph& graph = engine.graph();
  nodes_ = std::vector<Planned>(root + 1);
  rows_ = work_ = graph[root].size();
  std::vector<NodeId> reader(root + 1, unread);  // The root of the fused stream that reads it.
  std::vector<bool> is_scattered(root + 1);
  reader[root] = root;
  for (NodeId id = root; id >= 0; --id) {
    const Node& node = graph[id];
    if (reader[id] == unread || is_leaf(node.kind) || (id != root && engine.is_computed(id)))
      continue;
    const bool is_held = id != root && engine.is_held(id);
    const bool is_rowwise = is_elementwise(node.kind) || is_line(node.kind) ||
                            reduces_rows(graph, id) ||
                            (node.kind == Kind::view && keeps_order(node, graph.operand(node, 0)));
    const bool is_in_step =
        is_rowwise && !is_scattered[id] && node.size() > 0 && (uses_windows || !is_held);
    if (!is_in_step && (is_held || is_line(node.kind))) continue;
    const bool is_shared = reader[id] == several && node.kind != Kind::view && !engine.is_open(id);
    nodes_[id].is_in_step = is_in_step;
    nodes_[id].is_windowed = is_in_step && uses_windows && (is_held || is_shared);
    if (is_windowed(id)) rows_ = std::gcd(rows_, node.size());
    if (is_in_step && is_line(node.kind)) rows_ = std::gcd(rows_, node.size() / node.shape.back());
    const NodeId stream = is_elementwise(node.kind) && !is_windowed(id) ? reader[id] : id;
    for (const NodeId each : node.operands) {
      reader[each] = reader[each] == unread || reader[each] == stream ? stream : several;
      if (!is_in_step) is_scattered[each] = true;
      if (is_in_step) work_ = std::max(work_, graph[each].size());
    }
  }
}

void RowPlan::keep(NodeId id, std::int64_t window, std::int64_t count, EstimateSpan estimates) {
  Planned& node = nodes_[id];
  if (!node.kept || node.has_window[window] != 0) return;
  node.kept->write(window * window_size(node.kept->size()), count, estimates);
  node.has_window[window] = 1;
}

void RowPlan::hand_over(Engine& engine) {
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    Planned& node = nodes_[id];
    if (node.kept && std::ranges::count(node.has_window, 0) == 0)
      engine.hold(id, std::move(*node.kept));
  }
}

class Windows::Window {
 public:
  Window(Windows& owner, NodeId id)
      : plan_(owner.plan_),
        id_(id),
        total_(owner.engine_.graph()[id].size()),
        size_(plan_.window_size(total_)),
        reading_{.windows = &owner},
        source_(owner.engine_.open_computed(id, reading_)),
        storage_(4 * size_) {}

  void read(Run run, EstimateSpan out) {
    const EstimateSpan all = span_over(storage_.data(), size_);
    for (std::int64_t done = 0; done < run.count;) {
      const auto [window, place] = std::div(run[done], size_);
      if (window != window_) {
        const Run whole{window * size_, std::min(size_, total_ - window * size_)};
        source_->read_all(whole, all);
        plan_.keep(id_, window_ = window, whole.count, all);
      }
      const std::int64_t count = std::min(run.count - done, size_ - place);
      copy(all + place, count, out + done);
      done += count;
    }
  }

 private:
  RowPlan& plan_;
  NodeId id_;
  std::int64_t total_;
  std::int64_t size_;
  Reading reading_;
  StreamPointer source_;
  AlignedValues storage_;
  std::int64_t window_ = -1;
};

Windows::Windows(Engine& engine, RowPlan& plan) : engine_(engine), plan_(plan) {}
Windows::~Windows() = default;

StreamPointer Windows::open(NodeId id) {
  if (!windows_.contains(id)) windows_.emplace(id, std::make_unique<Window>(*this, id));
  return stream_of([&window = *windows_[id]](Run run, EstimateSpan out) { window.read(run, out); });
}

}  // namespace halfcheck::formula
