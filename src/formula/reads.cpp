#include "formula/reads.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/text.hpp"

namespace halfcheck::formula {
namespace {

using enum Kind;
using Flags = std::vector<std::uint8_t>;

// Calls visit(index in the view, index in its operand) for each element, without a division.
template <class Visit>
void for_each_viewed(const Node& node, Visit visit) {
  Shape at(node.shape.size());
  std::int64_t source = node.offset;
  for (std::int64_t i = 0, size = node.size(); i < size; ++i) {
    visit(i, source);
    for (auto axis = std::ssize(at) - 1; axis >= 0; --axis) {
      source += node.strides[axis];
      if (++at[axis] < node.shape[axis]) break;
      source -= std::exchange(at[axis], 0) * node.strides[axis];
    }
  }
}

Flags viewed(const Node& node, const Flags& source) {
  Flags flags(node.size());
  for_each_viewed(node, [&](std::int64_t i, std::int64_t from) { flags[i] = source[from]; });
  return flags;
}

// A view repeats elements only along axes of stride 0.
bool shows_all(const Graph& graph, const Node& node) {
  std::int64_t shown = node.size() > 0 ? 1 : 0;
  for (std::size_t axis = 0; axis < node.shape.size(); ++axis)
    shown *= node.strides[axis] != 0 ? node.shape[axis] : 1;
  return shown == graph.operand(node, 0).size();
}

bool is_exponential(const Node& node) {
  return node.kind == softmax ||
         (node.kind == function && (node.function->name == "exp" || node.function->name == "exp2"));
}

// The branch of `where` that masks: minus infinity beside logits, or 0 beside their exponentials.
std::optional<int> masking_branch(const Graph& graph, const Node& node) {
  for (const int branch : {1, 2}) {
    const std::optional<double> value = constant_value(graph, node.operands[branch]);
    if (value == -infinity || (value == 0 && is_exponential(graph.operand(node, 3 - branch))))
      return branch;
  }
  return std::nullopt;
}

bool is_integer_mask(const Origins& condition) { return condition.integer && !condition.real; }

// Whether masked elements of an operand stay masked in its user.
bool passes_mask(const Graph& graph, const Node& node, int operand, double masked_as) {
  if (is_exponential(node)) return masked_as < 0;
  switch (node.kind) {
    case view:
    case may_round: return true;
    case where:
      return operand > 0 && constant_value(graph, node.operands[3 - operand]) == masked_as;
    case add: return masked_as < 0;
    case subtract: return masked_as < 0 && operand == 0;
    case multiply:
    case divide:
      return (node.kind == multiply || operand == 0) &&
             (masked_as == 0 || constant_value(graph, node.operands[1 - operand]) > 0);
    default: return false;
  }
}

std::vector<std::optional<double>> find_masks(const Graph& graph,
                                              const std::vector<Origins>& origins) {
  std::vector<std::optional<double>> masked_as(graph.nodes.size());
  for (NodeId id = 0; id < std::ssize(masked_as); ++id) {
    const Node& node = graph[id];
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      const std::optional<double> below = masked_as[node.operands[i]];
      if (below && passes_mask(graph, node, i, *below))
        masked_as[id] = is_exponential(node) ? 0 : *below;
    }
    if (node.kind != where || !is_integer_mask(origins[node.operands[0]])) continue;
    if (const std::optional<int> branch = masking_branch(graph, node))
      masked_as[id] = constant_value(graph, node.operands[*branch]);
  }
  return masked_as;
}

// The first of a cat's slices that one operand gives.
std::int64_t start_in_cat(const Graph& graph, const Node& node, int operand) {
  std::int64_t start = 0;
  for (int i = 0; i < operand; ++i) start += graph.operand(node, i).shape[node.axis];
  return start;
}

// Where an element of a cat comes from in one operand, or -1.
std::int64_t index_in_part(std::int64_t index, const AroundAxis& whole, std::int64_t start,
                           std::int64_t extent) {
  const std::int64_t span = whole.extent * whole.inner;
  const std::int64_t within = index % span - start * whole.inner;
  return within < 0 || within >= extent * whole.inner
             ? -1
             : index / span * extent * whole.inner + within;
}

bool has_non_finite(const Tensor& tensor) {
  if (is_integer(tensor.dtype()) || tensor.dtype() == DType::boolean) return false;
  std::vector<double> chunk;
  for (std::int64_t first = 0; first < tensor.size(); first += std::ssize(chunk)) {
    chunk.resize(std::min<std::int64_t>(tensor.size() - first, 4096));
    tensor.read(first, chunk);
    if (!std::ranges::all_of(chunk, [](double x) { return std::isfinite(x); })) return true;
  }
  return false;
}

std::string inputs_behind(const Graph& graph, NodeId id) {
  std::vector<std::string> names;
  const std::vector<bool> feeds = graph.feeding(id);
  for (NodeId each = 0; each <= id; ++each) {
    if (feeds[each] && graph[each].kind == input) names.push_back(graph[each].name);
  }
  return names.empty() ? "the formula" : join(names);
}

}  // namespace

Reads::Reads(const Graph& graph, const Tensors& inputs)
    : graph_(graph),
      inputs_(inputs),
      origins_(origins_of(graph)),
      masked_as_(find_masks(graph, origins_)),
      read_(graph.nodes.size()) {
  for (const GraphOutput& output : graph.outputs) read_[output.node].is_all = true;
  for (auto id = static_cast<NodeId>(read_.size()) - 1; id >= 0; --id) {
    Elements& own = read_[id];
    if (!own.some.empty() && std::ranges::count(own.some, 0) == 0) own = {.is_all = true};
    if (own.is_all || !own.some.empty()) pass_back(id);
  }
}

Elements Reads::of_input(std::string_view name) const {
  for (NodeId id = 0; id < std::ssize(read_); ++id) {
    if (graph_[id].kind == input && graph_[id].name == name) return read_[id];
  }
  return {};
}

template <class Visit>
void Reads::mark(NodeId operand, Visit visit) {
  Elements& elements = read_[operand];
  if (elements.is_all || !origins_[operand].any()) return;
  elements.some.resize(graph_[operand].size());
  visit([&](std::int64_t index) { elements.some[index] = 1; });
}

void Reads::mark_same(NodeId user, NodeId operand, const Flags* except, bool excepted) {
  const Elements& own = read_[user];
  if (own.is_all && except == nullptr) {
    read_[operand] = {.is_all = true};
    return;
  }
  mark(operand, [&](auto read) {
    for (std::int64_t i = 0, size = graph_[user].size(); i < size; ++i) {
      if (own.contains(i) && (except == nullptr || ((*except)[i] != 0) != excepted)) read(i);
    }
  });
}

void Reads::pass_back(NodeId id) {
  const Node& node = graph_[id];
  const Elements& own = read_[id];
  if (node.kind == where && !origins_[node.operands[0]].real) {
    const Flags condition = truths(node.operands[0]);
    mark_same(id, node.operands[0]);
    mark_same(id, node.operands[1], &condition, false);
    mark_same(id, node.operands[2], &condition, true);
  } else if (is_elementwise(node.kind)) {
    const double absorbing = node.kind == add ? -infinity : node.kind == multiply ? 0 : NAN;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const NodeId other = node.operands[node.operands.size() - 1 - i];
      const bool is_absorbed = other != node.operands[i] && masked_as_[other] == absorbing;
      const Flags lost = is_absorbed ? masked(other) : Flags();
      mark_same(id, node.operands[i], is_absorbed ? &lost : nullptr);
    }
  } else if (is_along_axis(node.kind)) {
    pass_along_axis(id);
  } else if (node.kind == matmul || node.kind == attention) {
    pass_product(id);
  } else if (node.kind == index_add || node.kind == index_copy) {
    pass_scatter(id);
  } else if (node.kind == view && !(own.is_all && shows_all(graph_, node))) {
    mark(node.operands[0], [&](auto read) {
      for_each_viewed(node, [&](std::int64_t i, std::int64_t from) {
        if (own.contains(i)) read(from);
      });
    });
  } else if (node.kind == gather && !origins_[node.operands[1]].real) {
    const std::vector<double>& starts = values(node.operands[1]);
    const std::int64_t run = starts.empty() ? 0 : node.size() / std::ssize(starts);
    for (const int operand : {0, 1}) {
      mark(node.operands[operand], [&](auto read) {
        for (std::int64_t j = 0; j < std::ssize(starts); ++j) {
          for (std::int64_t i = 0; i < run && (operand == 1 || !std::isnan(starts[j])); ++i) {
            if (own.contains(j * run + i))
              read(operand == 1 ? j : static_cast<std::int64_t>(starts[j]) + i);
          }
        }
      });
    }
  } else if (node.kind == cat && !own.is_all) {
    const AroundAxis whole(node.shape, node.axis);
    for (int part = 0; part < std::ssize(node.operands); ++part) {
      const std::int64_t start = start_in_cat(graph_, node, part);
      const std::int64_t extent = graph_.operand(node, part).shape[node.axis];
      mark(node.operands[part], [&](auto read) {
        for (std::int64_t i = 0; i < std::ssize(own.some); ++i) {
          const std::int64_t from = index_in_part(i, whole, start, extent);
          if (from >= 0 && own.contains(i)) read(from);
        }
      });
    }
  } else {
    for (const NodeId each : node.operands) read_[each] = {.is_all = true};
  }
}

void Reads::pass_along_axis(NodeId id) {
  const Node& node = graph_[id];
  if (read_[id].is_all) return mark_same(id, node.operands[0]);
  const AroundAxis result(node.shape, node.axis);
  const std::int64_t length = graph_.operand(node, 0).shape[node.axis];
  mark(node.operands[0], [&](auto read) {
    for (std::int64_t line = 0; line < result.outer * result.inner; ++line) {
      const auto at = [&](std::int64_t extent, std::int64_t i) {
        return (line / result.inner * extent + i) * result.inner + line % result.inner;
      };
      std::int64_t end = result.extent;
      while (end > 0 && !read_[id].contains(at(result.extent, end - 1))) --end;
      if (end > 0 && node.kind != cumsum) end = length;
      for (std::int64_t i = 0; i < end; ++i) read(at(length, i));
    }
  });
}

void Reads::pass_product(NodeId id) {
  const Node& node = graph_[id];
  const Elements& own = read_[id];
  const bool has_mask = masked_as_[node.operands[0]] == (node.kind == matmul ? 0 : -infinity);
  if ((own.is_all && !has_mask) || node.size() == 0) {
    for (const NodeId each : node.operands) read_[each] = {.is_all = true};
    return;
  }
  const Flags unweighted = has_mask ? masked(node.operands[0]) : Flags();
  const std::int64_t m = node.shape.end()[-2];
  const std::int64_t n = node.shape.back();
  const std::int64_t k = graph_.operand(node, 0).shape.back();
  const bool is_batched = graph_.operand(node, 1).shape.size() > 2;
  for (std::int64_t batch = 0; batch < node.size() / (m * n); ++batch) {
    Flags cols(n);
    Flags depths(k);
    for (std::int64_t row = batch * m; row < (batch + 1) * m; ++row) {
      bool is_read = false;
      for (std::int64_t j = 0; j < n; ++j) {
        if (own.contains(row * n + j)) cols[j] = 1, is_read = true;
      }
      if (!is_read) continue;
      for (std::int64_t i = 0; i < k; ++i) depths[i] |= !has_mask || unweighted[row * k + i] == 0;
      mark(node.operands[0], [&](auto read) {
        for (std::int64_t i = 0; i < k; ++i) read(row * k + i);
      });
    }
    // Before a sliding window lies real data.
    if (const auto first = std::ranges::find(depths, 1); first != depths.end())
      std::fill(depths.begin(), first, 1);
    mark(node.operands[1], [&](auto read) {
      for (std::int64_t i = 0; i < k; ++i) {
        for (std::int64_t j = 0; j < n && depths[i] != 0; ++j) {
          if (cols[j] != 0) read(((is_batched ? batch * k : 0) + i) * n + j);
        }
      }
    });
  }
}

void Reads::pass_scatter(NodeId id) {
  const Node& node = graph_[id];
  read_[node.operands[1]] = {.is_all = true};
  if (origins_[node.operands[1]].real) {
    read_[node.operands[2]] = {.is_all = true};
    return mark_same(id, node.operands[0]);
  }
  const std::vector<double>& targets = values(node.operands[1]);
  const AroundAxis whole(node.shape, node.axis);
  const auto for_each_moved = [&](auto visit) {
    for (std::int64_t slice = 0; slice < whole.outer * std::ssize(targets); ++slice) {
      const double target = targets[slice % std::ssize(targets)];
      if (!(0 <= target && target < static_cast<double>(whole.extent))) continue;
      const std::int64_t to =
          slice / std::ssize(targets) * whole.extent + static_cast<std::int64_t>(target);
      for (std::int64_t i = 0; i < whole.inner; ++i)
        visit(slice * whole.inner + i, to * whole.inner + i);
    }
  };
  mark(node.operands[2], [&](auto read) {
    for_each_moved([&](std::int64_t from, std::int64_t to) {
      if (read_[id].contains(to)) read(from);
    });
  });
  if (node.kind == index_add) return mark_same(id, node.operands[0]);
  Flags overwritten(node.size());
  for_each_moved([&](std::int64_t, std::int64_t to) { overwritten[to] = 1; });
  mark_same(id, node.operands[0], &overwritten);
}

const std::vector<double>& Reads::values(NodeId id) {
  if (!evaluation_) evaluation_.emplace(graph_, inputs_);
  if (!values_.contains(id)) values_[id] = evaluation_->values(id);
  return values_[id];
}

Flags Reads::truths(NodeId condition) {
  const Node& node = graph_[condition];
  if (node.kind == view) return viewed(node, truths(node.operands[0]));
  Flags flags(node.size());
  std::ranges::transform(values(condition), flags.begin(), [](double x) { return x != 0; });
  return flags;
}

// The elements that hold masked_as_[id].
Flags Reads::masked(NodeId id) {
  const Node& node = graph_[id];
  if (node.kind == view) return viewed(node, masked(node.operands[0]));
  Flags flags(node.size());
  for (int i = 0; i < std::ssize(node.operands); ++i) {
    const std::optional<double> below = masked_as_[node.operands[i]];
    if (!below || !passes_mask(graph_, node, i, *below) ||
        (i > 0 && node.operands[i] == node.operands[0]))
      continue;
    std::ranges::transform(flags, masked(node.operands[i]), flags.begin(), std::bit_or());
  }
  if (node.kind != where || !is_integer_mask(origins_[node.operands[0]])) return flags;
  const std::optional<int> branch = masking_branch(graph_, node);
  const Flags condition = truths(node.operands[0]);
  for (std::size_t i = 0; branch && i < flags.size(); ++i)
    flags[i] |= (condition[i] != 0) == (*branch == 1);
  return flags;
}

// Turns indices in an edge's user into those of the operand's elements behind them, or -1. Of the
// terms of a product, it follows the last.
void Reads::descend(const Edge& edge, std::vector<std::int64_t>& indices) {
  const Node& node = graph_[edge.user];
  const Node& operand = graph_.operand(node, edge.operand);
  const Elements& read = read_[node.operands[edge.operand]];
  const auto move = [&](auto source_of) {
    for (std::int64_t& index : indices) {
      if (index >= 0) index = source_of(index);
      if (index >= 0 && !read.contains(index)) index = -1;
    }
  };
  if (node.size() == 0) return;
  if (node.kind == view && !is_reshape(node, operand)) {
    std::vector<std::int64_t> sources(node.size());
    for_each_viewed(node, [&](std::int64_t i, std::int64_t from) { sources[i] = from; });
    move([&](std::int64_t i) { return sources[i]; });
  } else if (node.kind == gather) {
    const std::vector<double>& starts = values(node.operands[1]);
    move([&, run = node.size() / std::ssize(starts)](std::int64_t i) -> std::int64_t {
      return std::isnan(starts[i / run]) ? -1
                                         : static_cast<std::int64_t>(starts[i / run]) + i % run;
    });
  } else if (node.kind == cat) {
    move([&, whole = AroundAxis(node.shape, node.axis),
          start = start_in_cat(graph_, node, edge.operand)](std::int64_t i) {
      return index_in_part(i, whole, start, operand.shape[node.axis]);
    });
  } else if (node.kind == matmul) {
    const std::int64_t n = node.shape.back();
    const std::int64_t k = operand.shape.end()[-2];
    move([&](std::int64_t i) -> std::int64_t {
      const std::int64_t batch = operand.shape.size() > 2 ? i / (node.shape.end()[-2] * n) : 0;
      return k == 0 ? -1 : (batch * k + k - 1) * n + i % n;
    });
  } else {
    move(std::identity());
  }
}

std::function<LinePlace(std::int64_t)> Reads::places(const Site& site, const Feed& feed) {
  const AroundAxis around(graph_[feed.tensor].shape, feed.axis);
  const Node& consumer = graph_[site.node];
  const bool is_scatter = consumer.kind == index_add && !origins_[consumer.operands[1]].real;
  const auto keeps_places = [&](const Edge& edge) {
    const Node& node = graph_[edge.user];
    return read_[node.operands[edge.operand]].is_all &&
           (is_elementwise(node.kind) || is_reshape(node, graph_.operand(node, 0)));
  };
  if (!is_scatter && read_[feed.tensor].is_all && std::ranges::all_of(feed.path, keeps_places)) {
    return [around](std::int64_t i) -> LinePlace {
      if (around.inner == 1) return {i % around.extent, around.extent, i / around.extent};
      const std::int64_t slice = i / around.inner;
      return {slice % around.extent, around.extent,
              slice / around.extent * around.inner + i % around.inner};
    };
  }

  std::vector<std::int64_t> indices(graph_[feed.tensor].size());
  for (std::int64_t i = 0; i < std::ssize(indices); ++i)
    indices[i] = read_[feed.tensor].contains(i) ? i : -1;
  for (const Edge& edge : feed.path) descend(edge, indices);

  // A scatter adds each slice to the lines of the slice that its index names.
  const std::int64_t targets = is_scatter ? consumer.shape[consumer.axis] : 1;
  const auto for_each_term = [&](auto visit) {
    for (std::int64_t slice = 0; slice < around.outer * around.extent; ++slice) {
      const double target = is_scatter ? values(consumer.operands[1])[slice % around.extent] : 0;
      if (!(0 <= target && target < static_cast<double>(targets))) continue;
      const std::int64_t line =
          (slice / around.extent * targets + static_cast<std::int64_t>(target)) * around.inner;
      for (std::int64_t i = 0; i < around.inner; ++i) {
        if (const std::int64_t index = indices[slice * around.inner + i]; index >= 0)
          visit(index, line + i);
      }
    }
  };
  std::vector<std::int64_t> lengths(around.outer * targets * around.inner);
  for_each_term([&](std::int64_t, std::int64_t line) { ++lengths[line]; });
  std::vector<std::int64_t> counts(lengths.size());
  std::vector<LinePlace> all(inputs_.at(feed.input).size());
  for_each_term([&](std::int64_t index, std::int64_t line) {
    if (lengths[line] > all[index].length) all[index] = {counts[line], lengths[line], line};
    ++counts[line];
  });

  // Patterns vary from each line to the next, so only lines with elements of their own are counted.
  std::vector<std::int64_t> numbers(lengths.size() + 1);
  for (const LinePlace& place : all) numbers[place.line] |= place.length > 0 ? 1 : 0;
  std::exclusive_scan(numbers.begin(), numbers.end(), numbers.begin(), std::int64_t{0});
  for (LinePlace& place : all) place.line = numbers[place.line];
  return [all = std::move(all)](std::int64_t i) { return all[i]; };
}

bool may_leave_unread(const Graph& graph) {
  const std::vector<Origins> origins = origins_of(graph);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    if (node.kind == where) return !origins[node.operands[0]].real;
    if (node.kind == view) return origins[node.operands[0]].real && !shows_all(graph, node);
    return node.kind == gather || node.kind == index_add || node.kind == index_copy;
  });
}

Tensors with_unread_zeroed(const Graph& graph, Tensors inputs) {
  if (std::ranges::none_of(find_masks(graph, origins_of(graph)), &std::optional<double>::has_value))
    return inputs;
  std::optional<Reads> reads;
  for (auto& [name, tensor] : inputs) {
    if (!has_non_finite(tensor)) continue;
    if (!reads) reads.emplace(graph, inputs);
    const Elements read = reads->of_input(name);
    if (read.is_all) continue;
    Tensor cleaned(tensor.type());
    std::ranges::copy(tensor.bytes(), cleaned.bytes().begin());
    const std::uint64_t zero = encode(0, tensor.dtype());
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      if (!read.contains(i)) cleaned.set_bits(i, zero);
    }
    tensor = cleaned;
  }
  return inputs;
}

void check_indices(const Graph& graph, const Tensors& inputs) {
  const std::vector<Origins> origins = origins_of(graph);
  std::optional<Evaluation> evaluation;
  std::optional<Reads> reads;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph[id];
    const bool is_scatter = node.kind == index_add || node.kind == index_copy;
    if (!is_scatter && node.kind != checked_index) continue;
    const NodeId source = node.operands[is_scatter ? 1 : 0];
    if (origins[source].real) continue;
    if (!evaluation) evaluation.emplace(graph, inputs);
    std::vector<double> indices = evaluation->values(source);
    const double count = is_scatter ? static_cast<double>(node.shape[node.axis]) : node.value;
    const auto refuse = [&](double index, const std::string& why) {
      throw InputError(fmt::format("the index {} from {} {}, at line {} of the formula", index,
                                   inputs_behind(graph, source), why, node.position.line));
    };
    for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
      if (indices[i] < count && (is_scatter || indices[i] >= -count)) continue;
      if (!is_scatter && !reads) reads.emplace(graph, inputs);
      if (is_scatter || reads->of(id).contains(i))
        refuse(indices[i], fmt::format("is out of range for {} elements", count));
    }
    if (node.kind != index_copy) continue;
    std::erase_if(indices, [](double index) { return index < 0; });
    std::ranges::sort(indices);
    if (const auto twice = std::ranges::adjacent_find(indices); twice != indices.end())
      refuse(*twice, "is written twice; the indices of index_copy must be distinct");
  }
}

}  // namespace halfcheck::formula
