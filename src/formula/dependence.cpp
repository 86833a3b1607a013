#include "formula/dependence.hpp"

#include <algorithm>
#include <tuple>

#include "formula/sites.hpp"

namespace halfcheck::formula {
namespace {

using enum Kind;

bool is_product(Kind kind) { return kind == matmul || kind == attention; }

int last_axis(const Node& node) { return static_cast<int>(node.shape.size()) - 1; }

// The input that steers a node most directly, and among equals the largest.
struct Lead {
  enum class Directness : std::uint8_t { none, through_product, through_function, linear };

  Directness directness = Directness::none;
  std::int64_t size = 0;
  int operand = 0;  // The next step toward it.

  bool beats(const Lead& other) const {
    return std::tie(directness, size) > std::tie(other.directness, other.size);
  }
};
using enum Lead::Directness;

// The most direct that a lead can be once it has passed from an operand to its user.
Lead::Directness directness_through(const Node& user, int operand) {
  switch (user.kind) {
    case view:
    case cat:
    case negate:
    case may_round:
    case add:
    case subtract:
    case multiply: return linear;
    case where: return operand > 0 ? linear : none;
    case gather:
    case divide: return operand == 0 ? linear : none;
    case abs:
    case function:
    case maximum:
    case minimum:
    case quantise:
    case softmax:
    case log_softmax: return through_function;
    case power: return operand == 0 ? through_function : none;
    case matmul: return operand == 1 ? through_product : none;
    default: return none;
  }
}

class SiteFinder {
 public:
  SiteFinder(const Graph& graph, const Freedom& freedom)
      : graph_(graph), freedom_(freedom), leads_(graph.nodes.size()) {
    const std::vector<Origins> origins = origins_of(graph);
    for (NodeId id = 0; id < std::ssize(leads_); ++id) {
      const Node& node = graph[id];
      if (node.kind == input && freedom.any_value.contains(node.name))
        leads_[id] = {linear, node.size()};
      // Where such a gather reads is not known until its lead is filled.
      if (node.kind == gather && origins[node.operands[1]].real) continue;
      for (int i = 0; i < std::ssize(node.operands); ++i) {
        const Lead& below = leads_[node.operands[i]];
        const Lead lead{std::min(below.directness, directness_through(node, i)), below.size, i};
        if (lead.directness != none && lead.beats(leads_[id])) leads_[id] = lead;
      }
    }
  }

  std::vector<Site> find() && {
    for (NodeId id = 0; id < std::ssize(leads_); ++id) visit(id);
    for (const GraphOutput& output : graph_.outputs)
      add_cast(output.node, output.node, output.type.dtype);
    return std::move(sites_);
  }

 private:
  void visit(NodeId id) {
    const Node& node = graph_[id];
    switch (node.kind) {
      case sum:
      case mean:
      case cumsum: return add_site(use_of_terms(node.operands[0]), id, node.operands[0], node.axis);
      case squared_deviations: return add_site(Use::squares, id, node.operands[0], node.axis);
      case softmax:
      case log_softmax:
      case logsumexp: return add_site(Use::logits, id, node.operands[0], node.axis);
      case amax:
      case topk_values:
      case topk_indices: return add_site(Use::maximum, id, node.operands[0], node.axis);
      case index_add: return add_site(Use::sum, id, node.operands[2], node.axis);
      case matmul: {
        const bool second_leads =
            leads_[node.operands[1]].directness > leads_[node.operands[0]].directness;
        return add_site(Use::sum, id, node.operands[second_leads ? 1 : 0],
                        depth_axis(node, second_leads ? 1 : 0));
      }
      case attention:
        add_site(Use::logits, id, node.operands[0], depth_axis(node, 0));
        return add_site(Use::sum, id, node.operands[1], depth_axis(node, 1));
      case quantise: return add_cast(id, node.operands[0], node.dtype);
      case function: return add_site(Use::function, id, node.operands[0], last_axis(node));
      case abs:
      case floor:
      case less:
      case less_equal:
      case equal:
      case maximum:
      case minimum:
        for (const NodeId each : node.operands)
          add_site(Use::comparison, id, each, last_axis(node));
        return;
      default: return;
    }
  }

  int depth_axis(const Node& product, int operand) const {
    return last_axis(graph_.operand(product, operand)) - operand;
  }

  Use use_of_terms(NodeId id) const {
    while (graph_[id].kind == view || graph_[id].kind == may_round || graph_[id].kind == where)
      id = graph_[id].operands[leads_[id].operand];
    const Node& terms = graph_[id];
    if (terms.kind == multiply && terms.operands[0] == terms.operands[1]) return Use::squares;
    return terms.kind == function && terms.function->name == "exp" ? Use::logits : Use::sum;
  }

  void add_cast(NodeId id, NodeId operand, DType target) {
    if (is_integer(target) || (is_float(target) && size_of(target) == 1))
      add_site(Use::narrow_cast, id, operand, last_axis(graph_[operand]), target);
  }

  void add_site(Use use, NodeId id, NodeId tensor, int axis, DType target = DType::f32) {
    const Lead::Directness least = use == Use::logits ? through_product : through_function;
    if (axis < 0 || leads_[tensor].directness < least) return;
    site_ = {use, id, graph_[tensor].shape[axis], feed_of(tensor, axis)};
    site_.target = target;
    const Node& node = graph_[id];
    if (node.kind == matmul) take_other_factor(node, node.operands[0] == tensor ? 1 : 0);
    if (node.kind == index_add) site_.is_exact &= silence(node.operands[0]);
    if (node.kind == attention) site_.is_exact = false;
    isolate(site_.lead, use == Use::sum);
    if (use == Use::sum || use == Use::squares) follow_total();
    for (std::size_t i = 0; use == Use::comparison && i < node.operands.size(); ++i) {
      if (const auto value = constant_value(graph_, node.operands[i])) site_.constant = value;
    }
    keep();
  }

  // Two nodes may put an input to the same test, as a softmax and its logsumexp do.
  void keep() {
    const auto key = [&](const Site& site) {
      const bool is_cast = site.use == Use::narrow_cast;
      return std::tuple(site.use, site.lead.input, site.factor ? site.factor->input : "",
                        is_cast ? 0 : site.length,
                        AroundAxis(graph_[site.lead.tensor].shape, site.lead.axis).inner,
                        site.use == Use::comparison ? site.constant : std::nullopt);
    };
    const auto same = std::ranges::find(sites_, key(site_), key);
    if (same == sites_.end()) return sites_.push_back(site_);
    if (width_of(site_.target) < width_of(same->target)) same->target = site_.target;
    if (site_.use == Use::sum && site_.is_exact && !same->is_exact) *same = site_;
  }

  Feed feed_of(NodeId tensor, int axis) const {
    Feed feed{"", tensor, axis};
    NodeId id = tensor;
    for (; graph_[id].kind != input; id = graph_[id].operands[leads_[id].operand])
      feed.path.push_back({id, leads_[id].operand});
    feed.input = graph_[id].name;
    return feed;
  }

  bool is_taken(const std::string& name) const {
    return name == site_.lead.input || (site_.factor && name == site_.factor->input);
  }

  // `path` leads from `tensor` to `start`, below which the factor is.
  bool take_factor(NodeId tensor, int axis, std::span<const Edge> path, NodeId start) {
    if (site_.factor || leads_[start].directness != linear) return false;
    Feed feed = feed_of(start, 0);
    if (is_taken(feed.input) || site_.addends.contains(feed.input)) return false;
    site_.factor = feed;
    isolate(feed, false);
    feed.path.insert(feed.path.begin(), path.begin(), path.end());
    site_.factor = {feed.input, tensor, axis, feed.path};
    return true;
  }

  void take_other_factor(const Node& product, int operand) {
    const NodeId other = product.operands[operand];
    if (!take_factor(other, depth_axis(product, operand), {}, other))
      site_.is_exact &= neutralise(other);
  }

  // Settles all that joins a feed on its way.
  void isolate(const Feed& feed, bool wants_factor) {
    for (std::size_t step = 0; step < feed.path.size(); ++step) {
      const auto [id, operand] = feed.path[step];
      const Node& node = graph_[id];
      const NodeId other = node.operands[node.operands.size() == 2 ? 1 - operand : 0];
      if (node.kind == negate || (node.kind == subtract && operand == 1)) site_.gain *= -1;
      if (node.kind == add || node.kind == subtract) {
        site_.is_exact &= silence(other);
      } else if (node.kind == where) {
        site_.is_exact &= silence(node.operands[3 - operand]) || site_.use != Use::sum;
      } else if (node.kind == matmul) {
        take_other_factor(node, 0);
      } else if (node.kind == multiply || node.kind == divide) {
        std::vector<Edge> to_other(feed.path.begin(), feed.path.begin() + step);
        to_other.push_back({id, 1 - operand});
        if (wants_factor && node.kind == multiply &&
            take_factor(feed.tensor, feed.axis, to_other, other))
          continue;
        const double scale = constant_value(graph_, other).value_or(1);
        site_.gain *= node.kind == multiply ? scale : 1 / scale;
        site_.is_exact &= neutralise(other);
      } else if (node.kind == cat || directness_through(node, operand) != linear) {
        site_.is_exact = false;
      }
    }
  }

  // Chooses inputs that make a node 0. Returns whether they surely do.
  bool silence(NodeId id) {
    if (!spend()) return false;
    const Node& node = graph_[id];
    switch (node.kind) {
      case input:
        if (!freedom_.any_value.contains(node.name) || is_taken(node.name) ||
            site_.multipliers.contains(node.name))
          return false;
        site_.addends.insert(node.name);
        return true;
      case constant: return node.value == 0;
      case view:
      case gather:
      case negate:
      case may_round:
      case divide: return silence(node.operands[0]);
      case add:
      case subtract:
        return std::ranges::min({silence(node.operands[0]), silence(node.operands[1])});
      case multiply:
      case matmul: return silence(node.operands[0]) || silence(node.operands[1]);
      default: return false;
    }
  }

  // Chooses inputs that make a node a power of two, or 0 where it is a mask.
  bool neutralise(NodeId id) {
    if (!spend()) return false;
    const Node& node = graph_[id];
    if (const auto value = constant_value(graph_, id))
      return *value == 0 || is_power_of_two(*value);
    if (node.domain == Domain::boolean) return true;
    switch (node.kind) {
      case input:
        if (is_taken(node.name) || site_.addends.contains(node.name) ||
            !(freedom_.any_value.contains(node.name) || freedom_.powers_of_two.contains(node.name)))
          return false;
        site_.multipliers.insert(node.name);
        return true;
      case view:
      case gather:
      case negate:
      case may_round: return neutralise(node.operands[0]);
      case multiply:
      case divide:
        return std::ranges::min({neutralise(node.operands[0]), neutralise(node.operands[1])});
      default: return false;
    }
  }

  // A graph that shares much has exponentially many paths.
  bool spend() { return --visits_left_ > 0; }

  // Keeps what follows a sum from hiding its total. Where that enters another sum, constant inputs
  // could cancel there, so they are left alone.
  void follow_total() {
    const Site before = site_;
    bool is_summed_again = false;
    std::vector<bool> carries(graph_.nodes.size());
    std::vector<bool> is_scaled_total(graph_.nodes.size());
    carries[site_.node] = is_scaled_total[site_.node] = true;
    for (NodeId id = site_.node + 1; id < std::ssize(carries); ++id) {
      const Node& node = graph_[id];
      const auto found =
          std::ranges::find_if(node.operands, [&](NodeId each) { return carries[each]; });
      if (found == node.operands.end()) continue;
      const auto operand = static_cast<int>(found - node.operands.begin());
      carries[id] = is_elementwise(node.kind) || node.kind == view || node.kind == cat;
      is_summed_again |= !carries[id];
      bool keeps_total = directness_through(node, operand) == linear;
      if (keeps_total && is_elementwise(node.kind) && node.operands.size() == 2) {
        const NodeId other = node.operands[1 - operand];
        const std::optional<double> value = constant_value(graph_, other);
        const bool adds = node.kind == add || node.kind == subtract;
        if (adds && value && is_scaled_total[*found] && !site_.constant) site_.constant = value;
        if (site_.use == Use::sum) keeps_total = adds ? silence(other) : value || neutralise(other);
      }
      is_scaled_total[id] = is_scaled_total[*found] && directness_through(node, operand) == linear;
      site_.is_final &= keeps_total;
    }
    if (is_summed_again)
      std::tie(site_.addends, site_.multipliers) = std::tie(before.addends, before.multipliers);
  }

  const Graph& graph_;
  const Freedom& freedom_;
  std::vector<Lead> leads_;
  std::vector<Site> sites_;
  Site site_{};  // The one being found.
  int visits_left_ = 1 << 16;
};

std::optional<double> constant_within(const Graph& graph, NodeId id, int depth) {
  const Node& node = graph[graph.behind_views(id)];
  if (node.kind == constant)
    return std::isnan(node.value) ? std::nullopt : std::optional(node.value);
  if (depth == 0 || !is_elementwise(node.kind)) return std::nullopt;
  const std::optional<double> a = constant_within(graph, node.operands.front(), depth - 1);
  if (!a) return std::nullopt;
  if (node.kind == negate) return -*a;
  if (node.kind == function) return node.function->estimate(exact(*a), {}).value;
  const std::optional<double> b = constant_within(graph, node.operands.back(), depth - 1);
  if (!b) return std::nullopt;
  if (node.kind == multiply) return *a * *b;
  return node.kind == divide ? std::optional(*a / *b) : std::nullopt;
}

}  // namespace

std::vector<Site> find_sites(const Graph& graph, const Freedom& freedom) {
  return SiteFinder(graph, freedom).find();
}

std::vector<Origins> origins_of(const Graph& graph) {
  std::vector<Origins> origins;
  for (const Node& node : graph.nodes) {
    Origins own;
    if (node.kind == input) {
      own = {node.domain == Domain::real, node.domain == Domain::integer,
             node.domain == Domain::boolean};
    }
    for (const NodeId each : node.operands) {
      own = {own.real || origins[each].real, own.integer || origins[each].integer,
             own.boolean || origins[each].boolean};
    }
    origins.push_back(own);
  }
  return origins;
}

// Scales such as 1 / sqrt(dim) are a few nodes deep.
std::optional<double> constant_value(const Graph& graph, NodeId id) {
  return constant_within(graph, id, 4);
}

Work work_of(const Graph& graph) {
  Work work;
  const std::vector<Origins> origins = origins_of(graph);
  std::vector<bool> is_rounded;
  bool is_triangular = false;
  for (const Node& node : graph.nodes) {
    is_rounded.push_back(node.kind == function || is_along_axis(node.kind) ||
                         is_product(node.kind) ||
                         std::ranges::any_of(node.operands, [&](NodeId each) {
                           return is_rounded[each] && origins[each].real;
                         }));
    if (node.kind != view) work.largest_node = std::max(work.largest_node, node.size());
    work.reduces |= is_product(node.kind) || is_along_axis(node.kind) || node.kind == index_add;
    if (!is_product(node.kind)) continue;
    for (const NodeId each : node.operands) {
      if (node.kind == matmul && is_rounded[each]) work.rounded_factors += graph[each].size();
    }
    const Node& first = graph.operand(node, 0);
    work.multiply_adds +=
        static_cast<double>(node.size()) * static_cast<double>(first.shape.back());
    is_triangular |=
        node.kind == attention && first.kind == where && !origins[first.operands[0]].any();
  }
  if (is_triangular) work.multiply_adds /= 2;
  for (const SumSite& site : sums_behind(graph, graph.outputs.front().node)) {
    const bool is_keys = graph[site.node].kind == attention;
    work.summed_length = is_keys ? site.length : std::max(work.summed_length, site.length);
  }
  return work;
}

}  // namespace halfcheck::formula
