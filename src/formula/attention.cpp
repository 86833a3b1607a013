#include "bounds/attention/attention.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <numeric>

#include "formula/attention_reader.hpp"
#include "formula/nodes.hpp"
#include "support/parallel.hpp"

// Finds the operands of attention's reference in a graph. Masks and scales are taken off the
// scores. If a product of exact operands remains, no score is ever stored.
namespace halfcheck::formula {
namespace {

using attention::Operands;
using Runs = std::vector<attention::Run>;

// Attention's bound covers a scale that errs by so much, as 1 / sqrt(dim) may.
constexpr double max_scale_error = 6 * f32_ulp;

// A key is hidden from a query where the node has this value.
struct Mask {
  NodeId node;
  double hides;
};

// Scores are `scale` times `core`, where no mask hides them.
class Layers {
 public:
  Layers(Engine& engine, NodeId scores, bool takes_masks)
      : core(scores), engine_(engine), graph_(engine.graph()) {
    // A scale of zero or less would turn a mask beneath it into NaN or +inf.
    while (take_reshape() || take_scale(core) || (takes_masks && scale > 0 && take_mask())) {
    }
  }

  // Moves on to the other operand of a product with one number, or of a quotient by one.
  bool take_scale(NodeId& id) {
    const Node& node = graph_[id];
    if (node.kind != Kind::multiply && node.kind != Kind::divide) return false;
    for (int which = node.kind == Kind::divide ? 1 : 0; which < 2; ++which) {
      const NodeId number = graph_.behind_views(node.operands[which]);
      if (graph_[number].size() != 1 || graph_[number].kind == Kind::matmul) continue;
      const Estimate factor = engine_.held(number)[0];
      const double scaled = node.kind == Kind::divide ? scale / factor.value : scale * factor.value;
      const double error = factor.error == 0 ? 0 : factor.error / std::abs(factor.value);
      if (!std::isfinite(scaled) || !(scale_error_ + error <= max_scale_error)) continue;
      scale = scaled;
      scale_error_ += error;
      id = node.operands[1 - which];
      return true;
    }
    return false;
  }

  NodeId core;
  double scale = 1;
  std::vector<Mask> masks;

 private:
  bool is_constant(const Node& node, int which, double value) const {
    const Node& operand = graph_[graph_.behind_views(node.operands[which])];
    return operand.kind == Kind::constant && operand.name.empty() && operand.value == value;
  }

  bool take_reshape() {
    const Node& node = graph_[core];
    if (node.kind != Kind::view) return false;
    const Node& source = graph_.operand(node, 0);
    if (!is_reshape(node, source) || source.shape.empty() ||
        source.shape.back() != node.shape.back())
      return false;
    core = node.operands[0];
    return true;
  }

  // where(seen, x, -inf), where(hidden, -inf, x), or x + where(..., 0, -inf).
  bool take_mask() {
    const Node& node = graph_[core];
    for (int which = 0; which < 2; ++which) {
      if (node.kind == Kind::where && is_constant(node, 2 - which, -infinity)) {
        masks.push_back({node.operands[0], static_cast<double>(which)});
        core = node.operands[1 + which];
        return true;
      }
      if (node.kind != Kind::add) continue;
      const Node& term = graph_[graph_.behind_views(node.operands[which])];
      const auto is_mask = [&](int zero) {
        return is_constant(term, zero, 0) && is_constant(term, 3 - zero, -infinity);
      };
      if (term.kind == Kind::where && (is_mask(1) || is_mask(2))) {
        masks.push_back({node.operands[which], -infinity});
        core = node.operands[1 - which];
        return true;
      }
    }
    return false;
  }

  Engine& engine_;
  const Graph& graph_;
  double scale_error_ = 0;
};

Runs runs_of(const std::vector<char>& is_seen) {
  Runs runs;
  for (auto end = is_seen.begin(); end != is_seen.end();) {
    const auto first = std::find(end, is_seen.end(), 1);
    end = std::find(first, is_seen.end(), 0);
    if (first != end) runs.push_back({first - is_seen.begin(), end - is_seen.begin()});
  }
  return runs;
}

// Reads each distinct row of the masks once. Returns false if a step leaves one of them open.
bool find_seen_keys(Engine& engine, const std::vector<Mask>& masks, std::int64_t rows,
                    Operands& operands) {
  const std::int64_t kv_len = operands.kv_len;
  std::map<std::vector<MatrixPlace>, std::int64_t> numbers;
  std::vector<std::int64_t> number_of(rows);
  std::vector<std::int64_t> examples;
  std::vector<MatrixPlace> identity(masks.size());
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < masks.size(); ++i)
      identity[i] = locate_matrix(engine.graph(), masks[i].node, row, 1, kv_len).identity;
    const auto [entry, is_new] = numbers.try_emplace(identity, examples.size());
    if (is_new) examples.push_back(row);
    number_of[row] = entry->second;
  }

  std::vector<SharedReader> readers;
  readers.reserve(masks.size());
  for (const Mask& mask : masks) readers.emplace_back(engine, mask.node);
  std::vector<Runs> runs(examples.size());
  std::atomic<bool> is_exact = true;
  parallel_for(std::ssize(examples), [&](std::int64_t number) {
    std::vector<char> is_seen(kv_len, 1);
    std::vector<double> values(kv_len);
    for (std::size_t i = 0; i < masks.size(); ++i) {
      if (!readers[i].read(masks[i].node, {examples[number] * kv_len, kv_len}, values))
        is_exact = false;
      std::ranges::transform(is_seen, values, is_seen.begin(),
                             [hides = masks[i].hides](char seen, double value) -> char {
                               return value == hides ? 0 : seen;
                             });
    }
    runs[number] = runs_of(is_seen);
  });
  operands.seen = [runs = std::move(runs), number_of = std::move(number_of)](std::int64_t row) {
    return std::span<const attention::Run>(runs[number_of[row]]);
  };
  return is_exact;
}

// Lengths and tables say which slots of a cache are in use. Other masks hide real keys.
bool reads_integer_input(const Graph& graph, const Mask& mask) {
  const std::vector<bool> feeds = graph.feeding(mask.node);
  for (NodeId id = 0; id <= mask.node; ++id) {
    if (feeds[id] && graph[id].kind == Kind::input && graph[id].domain == Domain::integer)
      return true;
  }
  return false;
}

// Whether a node only moves exact values. The engine would also ask that no index is out of range.
bool moves_exact_values(const Engine& engine, NodeId id) {
  const Graph& graph = engine.graph();
  std::vector<bool> is_moved(id + 1);
  for (NodeId each = 0; each <= id; ++each) {
    const Node& node = graph[each];
    const auto moved = [&](NodeId operand) -> bool { return is_moved[operand]; };
    if (node.kind == Kind::view || node.kind == Kind::gather) {
      is_moved[each] = moved(node.operands[0]);
    } else if (node.kind == Kind::cat || node.kind == Kind::where) {
      is_moved[each] = std::ranges::all_of(node.operands, moved);
    } else if (node.kind == Kind::index_copy) {
      is_moved[each] = moved(node.operands[0]) && moved(node.operands[2]);
    } else {
      is_moved[each] = engine.is_exact(each);
    }
  }
  return is_moved[id];
}

FloatFormat format_or_f32(DType dtype) {
  return info(dtype).format != nullptr ? *info(dtype).format : formats::f32;
}

// The matrices that are the right operand of a batched product.
struct RightOperand {
  RightOperand(const Graph& graph, const Node& product)
      : id(product.operands[1]),
        rows(graph[id].shape.end()[-2]),
        cols(graph[id].shape.back()),
        queries(product.shape.end()[-2]),
        is_shared(graph[id].shape.size() == 2) {}

  LocatedMatrix for_row(const Graph& graph, std::int64_t row) const {
    return locate_matrix(graph, id, is_shared ? 0 : row / queries, rows, cols);
  }

  NodeId id;
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t queries;  // The consecutive rows of the product that one matrix gives.
  bool is_shared;
};

// A group lasts while no operand moves on to another matrix.
std::vector<std::int64_t> group_starts(const Graph& graph, const std::vector<RightOperand>& shared,
                                       std::int64_t rows) {
  const std::int64_t step = std::gcd(shared.front().queries, shared.back().queries);
  std::vector<std::int64_t> starts = {0};
  for (std::int64_t row = step; row < rows; row += step) {
    const auto moves_on = [&](const RightOperand& operand) {
      return operand.for_row(graph, row).identity != operand.for_row(graph, row - 1).identity;
    };
    if (std::ranges::any_of(shared, moves_on)) starts.push_back(row);
  }
  starts.push_back(rows);
  return starts;
}

template <class Element>
attention::Read<Element> group_reader(Engine& engine, const RightOperand& operand,
                                      const std::vector<std::int64_t>& starts, bool transposes) {
  return [&graph = engine.graph(), reader = SharedReader(engine, operand.id), operand, starts,
          transposes](std::int64_t group, std::span<Element> out) {
    MatrixPlace place = operand.for_row(graph, starts[group]).place;
    place.is_transposed = place.is_transposed != transposes;
    reader.read(place, transposes ? operand.cols : operand.rows,
                transposes ? operand.rows : operand.cols, out);
  };
}

template <class Element>
attention::Read<Element> row_reader(Engine& engine, NodeId id) {
  return [reader = SharedReader(engine, id), id, cols = engine.graph()[id].shape.back()](
             std::int64_t row, std::span<Element> out) {
    reader.read(id, {row * cols, std::ssize(out)}, out);
  };
}

// The core as a product whose operands are exact once their scales are taken off.
std::optional<Node> exact_product(Engine& engine, Layers layers, double& scale) {
  Node product = engine.graph()[layers.core];
  if (product.kind != Kind::matmul || engine.graph().operand(product, 0).size() == 0) return {};
  for (NodeId& operand : product.operands) {
    while (layers.take_scale(operand)) {
    }
    if (!moves_exact_values(engine, operand)) return {};
  }
  scale = layers.scale;
  return product;
}

Operands operands_of(Engine& engine, const Node& node) {
  const Graph& graph = engine.graph();
  const Shape& shape = graph.operand(node, 0).shape;
  const std::int64_t rows =
      std::reduce(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies());
  Operands operands{
      .kv_len = shape.back(), .value_dim = node.shape.back(), .format = format_or_f32(node.dtype)};
  std::optional<Layers> layers(std::in_place, engine, node.operands[0], true);
  if (!find_seen_keys(engine, layers->masks, rows, operands)) {
    layers.emplace(engine, node.operands[0], false);
    find_seen_keys(engine, {}, rows, operands);
  }
  operands.has_unused_keys =
      std::ranges::any_of(layers->masks, std::bind_front(reads_integer_input, std::cref(graph)));
  operands.scale = layers->scale;

  const RightOperand values(graph, node);
  if (const std::optional<Node> product = exact_product(engine, *layers, operands.scale)) {
    const RightOperand keys(graph, *product);
    const Node& queries = graph[graph.behind_views(product->operands[0])];
    operands.group_starts = group_starts(graph, {keys, values}, rows);
    operands.scores = attention::ProductScores{
        keys.rows, queries.kind == Kind::input ? format_or_f32(queries.dtype) : operands.format,
        row_reader<double>(engine, product->operands[0]),
        group_reader<double>(engine, keys, operands.group_starts, true)};
  } else {
    operands.group_starts = group_starts(graph, {values}, rows);
    operands.scores = row_reader<Estimate>(engine, layers->core);
  }
  if (moves_exact_values(engine, values.id)) {
    operands.values = group_reader<double>(engine, values, operands.group_starts, false);
  } else {
    operands.values = group_reader<Estimate>(engine, values, operands.group_starts, false);
  }
  return operands;
}

const Node* attention_behind(const Graph& graph, const Node& lse) {
  if (lse.kind != Kind::logsumexp || lse.axis != std::ssize(lse.shape) - 1) return nullptr;
  const auto found = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return node.kind == Kind::attention && node.operands[0] == lse.operands[0];
  });
  return found == graph.nodes.end() ? nullptr : &*found;
}

}  // namespace

void describe_attention(Engine& engine, NodeId id, Expectation& expect) {
  attention::expect_output(operands_of(engine, engine.graph()[id]), expect);
}

bool is_attention_lse(const Graph& graph, NodeId id) {
  return attention_behind(graph, graph[id]) != nullptr;
}

void describe_attention_lse(Engine& engine, NodeId id, Expectation& expect) {
  const Graph& graph = engine.graph();
  attention::expect_lse(operands_of(engine, *attention_behind(graph, graph[id])), expect);
}

}  // namespace halfcheck::formula
