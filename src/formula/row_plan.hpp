#pragma once

#include <map>

#include "formula/stream.hpp"

// Most fused kernels take one row at a time: reduce it, then scale it. Their formulas are read the
// same way, a window of rows at a time, so that each node is computed once, while it is in cache.
namespace halfcheck::formula {

class Engine;

// Which nodes behind a root are read only in step with it.
class RowPlan {
 public:
  RowPlan(Engine& engine, NodeId root);

  bool is_in_step(NodeId id) const { return nodes_[id].is_in_step; }
  // Whether it is computed a window at a time: it is reduced, repeated, or read by several streams.
  bool is_windowed(NodeId id) const { return nodes_[id].is_windowed; }

  std::int64_t windows() const { return (rows_ + rows_per_window_ - 1) / rows_per_window_; }
  // Elements in each full window of a node of this size.
  std::int64_t window_size(std::int64_t size) const { return size / rows_ * rows_per_window_; }
  std::int64_t work() const { return work_; }

  // Windows of the nodes that would otherwise be held are kept, for other outputs.
  void keep(NodeId id, std::int64_t window, std::int64_t count, EstimateSpan estimates);
  void hand_over(Engine& engine);

 private:
  struct Planned {
    bool is_in_step = false;
    bool is_windowed = false;
    std::optional<Field> kept;
    std::vector<char> has_window;
  };

  void plan(Engine& engine, NodeId root, bool uses_windows);

  std::vector<Planned> nodes_;
  std::int64_t rows_ = 1;
  std::int64_t rows_per_window_ = 1;
  std::int64_t work_ = 0;
};

// One thread's windows.
class Windows {
 public:
  Windows(Engine& engine, RowPlan& plan);
  ~Windows();

  const RowPlan& plan() const { return plan_; }
  StreamPointer open(NodeId id);

 private:
  class Window;

  Engine& engine_;
  RowPlan& plan_;
  std::map<NodeId, std::unique_ptr<Window>> windows_;
};

}  // namespace halfcheck::formula
