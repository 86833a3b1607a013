#include "formula/simulation.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

namespace halfcheck::formula {
namespace {

using enum Kind;
using Values = std::vector<double>;
using Shared = std::shared_ptr<const Values>;

// The elements first, first + stride, ... of a node.
struct Strided {
  std::int64_t first = 0;
  std::int64_t stride = 1;
  std::int64_t count = 0;

  std::int64_t at(std::int64_t i) const { return first + i * stride; }
  friend bool operator==(const Strided&, const Strided&) = default;
};

struct BudgetSpent : std::exception {};

// A read costs about as much as this many values, however short it is.
constexpr std::int64_t cost_of_a_read = 16;

double in_f32(double x) { return static_cast<float>(x); }

bool has_two_sites(const Node& node) {
  return node.kind == squared_deviations || node.kind == attention;
}

// NaN wins.
double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }

double largest_of(const Values& x) {
  return std::accumulate(x.begin(), x.end(), -infinity, larger);
}

double elementwise_value(const Node& node, Roundings casts, double a, double b, double c) {
  switch (node.kind) {
    case negate: return -a;
    case abs: return std::abs(a);
    case add: return a + b;
    case subtract: return a - b;
    case multiply: return a * b;
    case divide: return a / b;
    case power: return std::pow(a, b);
    case function: return node.function->estimate(exact(a), Contract{}).value;
    case maximum: return larger(a, b);
    case minimum: return -larger(-a, -b);
    case where: return a != 0 ? b : c;
    case may_round: return casts == Roundings::made ? round_to(a, node.dtype) : a;
    case logical_and: return a != 0 && b != 0 ? 1 : 0;
    case logical_or: return a != 0 || b != 0 ? 1 : 0;
    case logical_not: return a == 0 ? 1 : 0;
    case is_nan: return std::isnan(a) ? 1 : 0;
    case checked_index:
      return a < -node.value || a >= node.value ? NAN : a < 0 ? a + node.value : a;
    case less: return a < b ? 1 : 0;
    case less_equal: return a <= b ? 1 : 0;
    case equal: return a == b ? 1 : 0;
    case floor: return std::floor(a);
    case quantise: return std::isnan(a) ? a : round_to(a, node.dtype);
    case floor_divide: return std::floor(a / b);
    case remainder: return a - b * std::floor(a / b);
    default: throw std::logic_error("a node is not elementwise");
  }
}

// The part of a run, from its element `done` on, that moves along just one axis of a view. It is a
// run of the view's operand too.
Strided viewed_run(const Node& node, const Strided& run, std::int64_t done) {
  const std::int64_t index = run.at(done);
  Strided viewed{viewed_index(node, index), 0, 1};
  std::int64_t dense = 1;
  for (auto axis = std::ssize(node.shape) - 1; axis >= 0 && run.stride % dense == 0; --axis) {
    const std::int64_t extent = node.shape[axis];
    const std::int64_t step = run.stride / dense;
    if (step > 0 && step < extent) {
      viewed.stride = step * node.strides[axis];
      viewed.count = std::min(run.count - done, (extent - index / dense % extent - 1) / step + 1);
    }
    dense *= extent;
  }
  return viewed;
}

// An element's coordinates in [outer, extent, inner].
struct Place {
  Place(std::int64_t index, const AroundAxis& around)
      : outer(index / around.inner / around.extent),
        along(index / around.inner % around.extent),
        inner(index % around.inner) {}

  // The element of the same line at `position`, in a shape with another extent.
  std::int64_t moved(std::int64_t position, const AroundAxis& around) const {
    return (outer * around.extent + position) * around.inner + inner;
  }

  std::int64_t outer;
  std::int64_t along;
  std::int64_t inner;
};

// The k largest, or their positions. NaN is the largest, and the first of equals comes first.
Values top_of(const Values& x, std::int64_t k, bool gives_positions) {
  std::vector<std::size_t> order(x.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) {
    return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]));
  });
  Values top(k);
  for (std::int64_t i = 0; i < k; ++i)
    top[i] = gives_positions ? static_cast<double>(order[i]) : x[order[i]];
  return top;
}

}  // namespace

class Simulation::Reader {
 public:
  Reader(const Graph& graph, const Tensors& inputs, Roundings casts, std::int64_t budget)
      : graph_(graph), inputs_(inputs), casts_(casts), budget_(budget), kept_(graph.nodes.size()) {}

  Reader(const std::shared_ptr<Reader>& base, Fault fault)
      : Reader(base->graph_, base->inputs_, base->casts_, 0) {
    sound_ = base->sound_ ? base->sound_ : base;
    fault_ = std::move(fault);
    is_reached_ = reach_of(fault_, graph_);
  }

  Shared read(NodeId id, const Strided& run);
  std::int64_t& sums_made(NodeId id, bool has_one_sign) {
    return kept_[id].sums_made.at(has_one_sign && has_two_sites(graph_[id]) ? 1 : 0);
  }
  std::int64_t terms_added() const { return terms_added_; }

 private:
  struct Kept {
    Strided last_run;
    Shared last_values;
    // Lines along a node's axis, single elements of a product, or a scatter's lists of entries.
    std::unordered_map<std::int64_t, Values> parts;
    std::array<std::int64_t, 2> sums_made{};  // At each site.
  };

  struct Exponentials {
    Values powers;
    double shift;
    double total;
  };

  template <class Which>
  const Which* fault_at(NodeId id, bool has_one_sign) const {
    const Which* fault = std::get_if<Which>(&fault_);
    const auto is_here = [&](const SumSite& site) {
      return site.node == id && (!has_two_sites(graph_[id]) || site.has_one_sign == has_one_sign);
    };
    return fault != nullptr && std::ranges::any_of(fault->sites, is_here) ? fault : nullptr;
  }

  template <class Make>
  const Values& part(NodeId id, std::int64_t key, Make make) {
    auto& parts = kept_[id].parts;
    const auto found = parts.find(key);
    return found != parts.end() ? found->second : parts.emplace(key, make()).first->second;
  }

  void spend(std::int64_t cost) {
    auto& budget = sound_ ? sound_->budget_ : budget_;
    budget -= cost;
    if (budget < 0) throw BudgetSpent();
  }

  double one(NodeId id, std::int64_t index) {
    const bool is_plain_input = graph_[id].kind == input && !(sound_ && is_reached_[id]);
    return is_plain_input ? inputs_.at(graph_[id].name).at(index)
                          : read(id, {index, 1, 1})->front();
  }

  Values compute(NodeId id, const Strided& run);
  Values of_input(const Node& node, const Strided& run) const;
  Values of_elements(const Node& node, const Strided& run);
  Values of_root(const MovedEps& fault, const Strided& run);
  Values of_view(const Node& node, const Strided& run);
  Values of_gather(const Node& node, const Strided& run);
  Values of_lines(NodeId id, const Strided& run);
  Values of_line(NodeId id, const Values& x);
  Values prefix_sums(NodeId id, Values x);
  double deviations(NodeId id, Values x);
  Exponentials exponentials(NodeId id, Values x);
  double product_at(NodeId id, std::int64_t index);
  double joined_at(const Node& node, std::int64_t index);
  const Values& entries_of(NodeId id, std::int64_t slice);
  double scattered_at(NodeId id, std::int64_t index);
  double total(NodeId id, std::span<const double> terms, bool has_one_sign = false);

  const Graph& graph_;
  const Tensors& inputs_;
  Roundings casts_;
  std::int64_t budget_;
  std::vector<Kept> kept_;
  std::int64_t terms_added_ = 0;

  // Set only where there is a fault.
  std::shared_ptr<Reader> sound_;
  Fault fault_;
  std::vector<bool> is_reached_;
};

// Elementwise nodes read their operands by the same run, so keeping the last one is enough to
// compute a shared operand once.
Shared Simulation::Reader::read(NodeId id, const Strided& run) {
  if (sound_ && !is_reached_[id]) return sound_->read(id, run);
  Kept& kept = kept_[id];
  if (kept.last_values && kept.last_run == run) return kept.last_values;
  spend(run.count + cost_of_a_read);
  Values values = run.count == 0                     ? Values()
                  : run.stride == 0 && run.count > 1 ? Values(run.count, one(id, run.first))
                                                     : compute(id, run);
  const Node& node = graph_[id];
  if (makes_new_bits(node) || (node.kind == constant && node.domain == Domain::real))
    std::ranges::transform(values, values.begin(), in_f32);
  if (const auto* rounded = std::get_if<RoundedNodes>(&fault_);
      rounded != nullptr && std::ranges::count(rounded->nodes, id) > 0) {
    for (double& x : values) x = round_to(x, rounded->format, {rounded->rounding});
  }
  kept.last_run = run;
  return kept.last_values = std::make_shared<const Values>(std::move(values));
}

Values Simulation::Reader::compute(NodeId id, const Strided& run) {
  const Node& node = graph_[id];
  if (const auto* moved = std::get_if<MovedEps>(&fault_);
      moved != nullptr && moved->root.node == id)
    return of_root(*moved, run);
  if (is_elementwise(node.kind)) return of_elements(node, run);
  if (is_along_axis(node.kind)) return of_lines(id, run);
  const auto each = [&](auto value_at) {
    Values values(run.count);
    for (std::int64_t i = 0; i < run.count; ++i) values[i] = value_at(run.at(i));
    return values;
  };
  switch (node.kind) {
    case input: return of_input(node, run);
    case constant: return Values(run.count, node.value);
    case arange: return each([](std::int64_t index) { return static_cast<double>(index); });
    case view: return of_view(node, run);
    case gather: return of_gather(node, run);
    case cat: return each([&](std::int64_t index) { return joined_at(node, index); });
    case matmul:
    case attention: return each([&](std::int64_t index) { return product_at(id, index); });
    case index_add:
    case index_copy: return each([&](std::int64_t index) { return scattered_at(id, index); });
    default: throw std::logic_error("a node cannot be simulated");
  }
}

Values Simulation::Reader::of_input(const Node& node, const Strided& run) const {
  const Tensor& tensor = inputs_.at(node.name);
  Values values(run.count);
  if (run.stride == 1) {
    tensor.read(run.first, values);
  } else {
    for (std::int64_t i = 0; i < run.count; ++i) values[i] = tensor.at(run.at(i));
  }
  return values;
}

Values Simulation::Reader::of_elements(const Node& node, const Strided& run) {
  const Shared a = read(node.operands[0], run);
  const Shared b = node.operands.size() > 1 ? read(node.operands[1], run) : a;
  const Shared c = node.operands.size() > 2 ? read(node.operands[2], run) : a;
  Values values(run.count);
  if (node.kind == multiply) {  // The terms of most sums.
    std::ranges::transform(*a, *b, values.begin(), std::multiplies());
    return values;
  }
  for (std::int64_t i = 0; i < run.count; ++i)
    values[i] = elementwise_value(node, casts_, (*a)[i], (*b)[i], (*c)[i]);
  return values;
}

Values Simulation::Reader::of_root(const MovedEps& fault, const Strided& run) {
  Values values = *read(fault.root.radicand, run);
  for (double& x : values) {
    const double root = std::sqrt(in_f32(larger(x, fault.floor) + fault.inside)) + fault.outside;
    x = fault.root.is_reciprocal ? 1 / root : root;
  }
  return values;
}

Values Simulation::Reader::of_view(const Node& node, const Strided& run) {
  if (is_reshape(node, graph_.operand(node, 0))) return *read(node.operands[0], run);
  Values values;
  values.reserve(run.count);
  while (std::ssize(values) < run.count) {
    const Shared piece = read(node.operands[0], viewed_run(node, run, std::ssize(values)));
    values.insert(values.end(), piece->begin(), piece->end());
  }
  return values;
}

Values Simulation::Reader::of_gather(const Node& node, const Strided& run) {
  const std::int64_t width = node.size() / graph_.operand(node, 1).size();
  Values values(run.count, NAN);
  if (run.stride % width == 0) {  // One column of many entries.
    const auto [entry, offset] = std::div(run.first, width);
    const Shared starts = read(node.operands[1], {entry, run.stride / width, run.count});
    for (std::int64_t i = 0; i < run.count; ++i) {
      if (const double start = (*starts)[i]; !std::isnan(start))
        values[i] = one(node.operands[0], static_cast<std::int64_t>(start) + offset);
    }
    return values;
  }
  for (std::int64_t done = 0; done < run.count;) {
    const auto [entry, offset] = std::div(run.at(done), width);
    const std::int64_t count = run.stride == 1 ? std::min(run.count - done, width - offset) : 1;
    if (const double start = one(node.operands[1], entry); !std::isnan(start)) {
      const Strided source{static_cast<std::int64_t>(start) + offset, 1, count};
      std::ranges::copy(*read(node.operands[0], source), values.begin() + done);
    }
    done += count;
  }
  return values;
}

Values Simulation::Reader::of_lines(NodeId id, const Strided& run) {
  const Node& node = graph_[id];
  const AroundAxis own(node.shape, node.axis);
  const AroundAxis operand(graph_.operand(node, 0).shape, node.axis);
  Values values(run.count);
  for (std::int64_t done = 0; done < run.count;) {
    const Place place(run.at(done), own);
    const Values& line = part(id, place.moved(0, own), [&] {
      return of_line(
          id, *read(node.operands[0], {place.moved(0, operand), operand.inner, operand.extent}));
    });
    const std::int64_t count =
        run.stride == own.inner ? std::min(run.count - done, own.extent - place.along) : 1;
    std::copy_n(line.begin() + place.along, count, values.begin() + done);
    done += count;
  }
  return values;
}

Values Simulation::Reader::of_line(NodeId id, const Values& x) {
  const Node& node = graph_[id];
  switch (node.kind) {
    case sum: return {total(id, x)};
    case mean: return {total(id, x) / static_cast<double>(x.size())};
    case squared_deviations: return {deviations(id, x)};
    case amax: return {largest_of(x)};
    case cumsum: return prefix_sums(id, x);
    case topk_values:
    case topk_indices: return top_of(x, node.shape[node.axis], node.kind == topk_indices);
    default: break;
  }
  Exponentials row = exponentials(id, x);
  const double log_total = in_f32(std::log(row.total));
  if (node.kind == logsumexp) return {row.shift == -infinity ? row.shift : row.shift + log_total};
  for (std::size_t i = 0; i < x.size(); ++i) {
    row.powers[i] =
        node.kind == softmax ? row.powers[i] / row.total : in_f32(x[i] - row.shift) - log_total;
  }
  return std::move(row.powers);
}

// A scan has one order, so of an Accumulation only the format and the block count.
Values Simulation::Reader::prefix_sums(NodeId id, Values x) {
  ++sums_made(id, false);
  terms_added_ += std::ssize(x);
  if (const auto* lost = fault_at<LostTerms>(id, false))
    std::fill(x.end() - std::min(lost->count, std::ssize(x)), x.end(), 0.0);
  const auto* narrow = fault_at<NarrowSums>(id, false);
  double running = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    x[i] = running += x[i];
    if (narrow != nullptr && (i + 1) % narrow->accumulation.block == 0)
      x[i] = running = round_to(running, narrow->accumulation.format);
  }
  return x;
}

double Simulation::Reader::deviations(NodeId id, Values x) {
  const auto n = static_cast<double>(x.size());
  if (const auto* one_pass = std::get_if<OnePassVariance>(&fault_)) {
    const Accumulation in_order{
        .format = formats::f32, .lanes = one_pass->lanes, .rounds_pairs = true};
    const double centre = in_f32(in_order.total(x) / n);
    for (double& each : x) each *= each;
    return n * in_f32(in_f32(in_order.total(x) / n) - in_f32(centre * centre));
  }
  const double centre = in_f32(total(id, x) / n);
  for (double& each : x) each = in_f32(each - centre) * in_f32(each - centre);
  return total(id, x, true);
}

Simulation::Reader::Exponentials Simulation::Reader::exponentials(NodeId id, Values x) {
  const double shift = std::holds_alternative<NoMaximum>(fault_) ? 0 : largest_of(x);
  for (double& each : x) each = std::exp(static_cast<float>(each - shift));
  const double divisor = total(id, x, true);
  return {std::move(x), shift, divisor};
}

double Simulation::Reader::product_at(NodeId id, std::int64_t index) {
  const Node& node = graph_[id];
  const std::int64_t depth = graph_.operand(node, 0).shape.back();
  const std::int64_t cols = node.shape.back();
  const std::int64_t row = index / cols;
  const std::int64_t matrix =
      graph_.operand(node, 1).shape.size() > 2 ? row / node.shape.end()[-2] : 0;
  const auto left = [&] { return read(node.operands[0], {row * depth, 1, depth}); };
  const auto with_column = [&](const Values& factors) {
    Values terms = *read(node.operands[1], {matrix * depth * cols + index % cols, cols, depth});
    std::ranges::transform(terms, factors, terms.begin(), std::multiplies());
    return total(id, terms);
  };
  const auto element = [&]() -> Values {
    if (node.kind == matmul || depth == 0) return {with_column(*left())};
    // A row's weights and then their total, under a key that no element has.
    const Values& weights = part(id, -1 - row, [&] {
      Exponentials found = exponentials(id, *left());
      if (casts_ == Roundings::made && size_of(node.dtype) == 2) {
        for (double& each : found.powers) each = round_to(each, node.dtype);
      }
      found.powers.push_back(found.total);
      return std::move(found.powers);
    });
    return {with_column(weights) / weights.back()};
  };
  return part(id, index, element).front();
}

double Simulation::Reader::joined_at(const Node& node, std::int64_t index) {
  const Place place(index, AroundAxis(node.shape, node.axis));
  std::int64_t position = place.along;
  for (const NodeId each : node.operands) {
    const AroundAxis around(graph_[each].shape, node.axis);
    if (position < around.extent) return one(each, place.moved(position, around));
    position -= around.extent;
  }
  throw std::logic_error("an element is past the end of a cat");
}

// The entries of a scatter that go to one slice, in order.
const Values& Simulation::Reader::entries_of(NodeId id, std::int64_t slice) {
  const NodeId index = graph_[id].operands[1];
  if (sound_ && !is_reached_[index]) return sound_->entries_of(id, slice);
  auto& by_slice = kept_[id].parts;
  if (by_slice.empty()) {
    const Shared slices = read(index, {0, 1, graph_[index].size()});
    for (std::size_t entry = 0; entry < slices->size(); ++entry) {
      if (const double goal = (*slices)[entry]; goal >= 0 && goal < 0x1p62)
        by_slice[static_cast<std::int64_t>(goal)].push_back(static_cast<double>(entry));
    }
  }
  return by_slice[slice];
}

double Simulation::Reader::scattered_at(NodeId id, std::int64_t index) {
  const Node& node = graph_[id];
  const Place place(index, AroundAxis(node.shape, node.axis));
  const AroundAxis source(graph_.operand(node, 2).shape, node.axis);
  const Values& entries = entries_of(id, place.along);
  const auto* lost = fault_at<LostTerms>(id, false);
  const auto first_lost = static_cast<double>(source.extent - (lost != nullptr ? lost->count : 0));
  const auto end = std::ranges::lower_bound(entries, first_lost);
  Values terms = {one(node.operands[0], index)};
  // Evenly spaced entries are read as one run.
  for (auto first = entries.begin(); first != end;) {
    const double gap = first + 1 != end ? first[1] - *first : 1;
    auto last = first + 1;
    while (last != end && *last - last[-1] == gap) ++last;
    const Shared piece =
        read(node.operands[2], {place.moved(static_cast<std::int64_t>(*first), source),
                                static_cast<std::int64_t>(gap) * source.inner, last - first});
    terms.insert(terms.end(), piece->begin(), piece->end());
    first = last;
  }
  return node.kind == index_copy ? terms.back() : total(id, terms);
}

double Simulation::Reader::total(NodeId id, std::span<const double> terms, bool has_one_sign) {
  spend(std::ssize(terms));
  if (graph_[id].domain != Domain::real) return exact_total(terms);
  ++sums_made(id, has_one_sign);
  terms_added_ += std::ssize(terms);
  if (const auto* narrow = fault_at<NarrowSums>(id, has_one_sign))
    return narrow->accumulation.total(terms);
  if (const auto* lost = fault_at<LostTerms>(id, has_one_sign);
      lost != nullptr && graph_[id].kind != index_add)
    terms = terms.first(terms.size() - std::min(lost->count, std::ssize(terms)));
  const double found = in_f32(exact_total(terms));
  const auto* limited = fault_at<OverflowingSums>(id, has_one_sign);
  return limited != nullptr && std::isinf(round_to(found, limited->format)) ? found * infinity
                                                                            : found;
}

Simulation::Simulation(const Graph& graph, const Tensors& inputs, Roundings casts,
                       std::int64_t budget)
    : reader_(std::make_shared<Reader>(graph, inputs, casts, budget)) {}

Simulation Simulation::with(Fault fault) const {
  return Simulation(std::make_shared<Reader>(reader_, std::move(fault)));
}

std::optional<std::vector<double>> Simulation::values(NodeId node, std::int64_t first,
                                                      std::int64_t count) const try {
  return *reader_->read(node, {first, 1, count});
} catch (const BudgetSpent&) {
  return std::nullopt;
}

std::int64_t Simulation::sums_made(const SumSite& site) const {
  return reader_->sums_made(site.node, site.has_one_sign);
}

std::int64_t Simulation::terms_added() const { return reader_->terms_added(); }

}  // namespace halfcheck::formula
