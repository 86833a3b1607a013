#include "ops/independence.hpp"

#include <algorithm>
#include <numeric>

#include "ops/assess.hpp"
#include "ops/case_graph.hpp"
#include "support/errors.hpp"
#include "tensor/repeated_tensor.hpp"

namespace halfcheck {
namespace {

using formula::Kind;

// A short trial cannot show a formula that changes far along the dimension. So the graph must be
// the same at the full extent, and may use a slice's number only to gather from that slice.
bool is_alike_at_any_extent(const formula::Graph& few, const formula::Graph& all,
                            std::int64_t period, std::int64_t extent) {
  if (few.nodes.size() != all.nodes.size()) return false;
  std::vector<bool> has_position;
  for (std::size_t id = 0; id < few.nodes.size(); ++id) {
    const formula::Node& node = few.nodes[id];
    const formula::Node& whole = all.nodes[id];
    const bool grows = node.size() != whole.size();
    if (node.kind != whole.kind || (grows && node.size() * extent != whole.size() * period))
      return false;
    if (node.kind == Kind::constant && node.value != whole.value && !std::isnan(node.value))
      return false;
    const bool takes_position =
        std::ranges::any_of(node.operands, [&](auto each) { return has_position[each]; });
    const bool gathers = node.kind == Kind::gather && !has_position[node.operands[0]];
    has_position.push_back((node.kind == Kind::arange && grows) || (takes_position && !gathers));
    const bool makes_offsets = node.kind == Kind::arange || node.kind == Kind::view ||
                               node.kind == Kind::add || node.kind == Kind::multiply ||
                               node.kind == Kind::checked_index;
    if (has_position.back() && !makes_offsets) return false;
  }
  return true;
}

// Nothing if the shapes differ in more than one axis.
std::optional<Tensor> repeated(const Tensor& tile, const Shape& shape) {
  if (tile.shape().size() != shape.size() ||
      std::transform_reduce(shape.begin(), shape.end(), tile.shape().begin(), 0, std::plus(),
                            std::not_equal_to()) > 1)
    return std::nullopt;
  Tensor whole({tile.dtype(), shape});
  RepeatedTensor(tile, shape).read(0, whole.bytes());
  return whole;
}

Tensor values_of(const Problem& problem, const std::string& output) {
  std::vector<double> values;
  for (const Estimate& each : estimates(problem, {}, output)) values.push_back(each.value);
  return {{DType::f32, problem.output_type(output).shape}, values};
}

// The index inputs that may pick among so many rows.
std::vector<std::string> picking_among(const formula::Graph& graph, std::int64_t rows) {
  std::vector<std::string> names;
  for (formula::NodeId pick = 0; pick < std::ssize(graph.nodes); ++pick) {
    if (graph[pick].kind != Kind::checked_index || graph[pick].value != static_cast<double>(rows))
      continue;
    const std::vector<bool> feeds = graph.feeding(pick);
    for (formula::NodeId id = 0; id < pick; ++id) {
      if (feeds[id] && graph[id].kind == Kind::input && is_integer(graph[id].dtype))
        names.push_back(graph[id].name);
    }
  }
  return names;
}

bool repeats_in_a_trial(const Case& few, const std::string& dimension, const Repetition& way) try {
  const Problem tile = generate(few, 1);
  const std::int64_t extent = 2 * way.least_period + 1;
  Problem longer = tile;
  longer.set(dimension, extent);
  for (auto& [name, input] : longer.inputs) {
    const std::optional<Tensor> whole =
        repeated(input, longer.type_of(*few.op->find_input(name)).shape);
    if (!whole) return false;
    input = name == way.index ? into_last_period(*whole, way.least_period, extent) : *whole;
  }
  few.op->check_inputs(longer);
  return std::ranges::all_of(few.outputs(), [&](const Operand* output) {
    const Shape shape = longer.type_of(*output).shape;
    if (output != &few.op->main_output() && shape == tile.type_of(*output).shape) return true;
    const std::optional<Tensor> wanted = repeated(values_of(tile, output->name), shape);
    const Tensor found = values_of(longer, output->name);
    return wanted && std::ranges::equal(wanted->bytes(), found.bytes());
  });
} catch (const InputError&) {
  return false;
}

}  // namespace

std::optional<Repetition> repetition_along(const Case& recipe, const std::string& dimension) try {
  const std::int64_t extent = recipe.integer(dimension);
  Case few = recipe;
  few.pattern = "normal";
  few.set(dimension, std::int64_t{3});
  std::vector<Repetition> ways = {{.least_period = 3}};
  if (few.output_type() == recipe.output_type()) {
    // Distinct indices need the room that the typical extent has.
    few.set(dimension,
            std::ranges::find(recipe.op->dimensions, dimension, &Dimension::name)->typical | 1);
    ways.clear();
    for (const std::string& index : picking_among(graph_of(recipe), extent))
      ways.push_back({index, few.integer(dimension)});
  }
  few.validate();
  if (!is_alike_at_any_extent(graph_of(few), graph_of(recipe), few.integer(dimension), extent))
    return std::nullopt;
  const auto found = std::ranges::find_if(
      ways, [&](const Repetition& way) { return repeats_in_a_trial(few, dimension, way); });
  return found == ways.end() ? std::nullopt : std::optional(*found);
} catch (const InputError&) {
  return std::nullopt;
}

Tensor into_last_period(const Tensor& indices, std::int64_t period, std::int64_t rows) {
  Tensor moved(indices.type());
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    const std::int64_t index = indices.integer(i);
    moved.set_bits(i, index < 0 ? index : rows - 1 - (rows - 1 - index) % period);
  }
  return moved;
}

}  // namespace halfcheck
