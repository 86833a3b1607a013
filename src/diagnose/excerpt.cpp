#include "diagnose/excerpt.hpp"

#include <algorithm>

#include "judge/error_shape.hpp"

namespace halfcheck {
namespace {

using formula::Kind;
using formula::Node;

constexpr std::int64_t min_outputs = 4096;

// Two types that differ in one extent, as runs of bytes.
struct Cut {
  Cut(const TensorType& whole, const TensorType& kept) {
    const auto axis = std::ranges::mismatch(whole.shape, kept.shape).in1 - whole.shape.begin();
    step =
        TensorType{whole.dtype, {whole.shape.begin() + axis + 1, whole.shape.end()}}.byte_count();
    whole_run = whole.shape[axis] * step;
    kept_run = kept.shape[axis] * step;
  }

  std::size_t step;
  std::size_t whole_run;
  std::size_t kept_run;
};

Tensor window(const Tensor& tensor, const TensorType& whole, const TensorType& kept,
              std::int64_t start) {
  if (kept == whole) return tensor;
  const Cut cut(whole, kept);
  Tensor part(kept);
  for (std::size_t run = 0; run * cut.whole_run < tensor.bytes().size(); ++run) {
    std::ranges::copy(tensor.bytes().subspan(run * cut.whole_run + start * cut.step, cut.kept_run),
                      part.bytes().subspan(run * cut.kept_run).begin());
  }
  return part;
}

// Whether a node takes each of its elements from the same elements of its operands, in two graphs
// of one formula.
bool reads_alike(const formula::Graph& whole, const formula::Graph& cut, formula::NodeId id) {
  const Node& a = whole[id];
  const Node& b = cut[id];
  if (a.kind != b.kind || a.operands != b.operands || a.offset != b.offset ||
      std::bit_cast<std::uint64_t>(a.value) != std::bit_cast<std::uint64_t>(b.value))
    return false;
  const auto keeps_extent = [&](int operand, std::size_t axis) {
    return whole.operand(a, operand).shape[axis] == cut.operand(b, operand).shape[axis];
  };
  switch (a.kind) {
    case Kind::arange: return a.shape == b.shape;
    case Kind::gather: return whole.operand(a, 0).shape == cut.operand(b, 0).shape;
    case Kind::matmul:
    case Kind::attention: return keeps_extent(0, whole.operand(a, 0).shape.size() - 1);
    case Kind::cat: return a.shape[a.axis] == b.shape[a.axis];
    case Kind::index_add:
    case Kind::index_copy: return keeps_extent(0, a.axis) && keeps_extent(2, a.axis);
    default: return !is_along_axis(a.kind) || keeps_extent(0, a.axis);
  }
}

// Whether the output's elements along a dimension, and their inputs, have nothing to do with each
// other. `cut` has a smaller extent for it.
bool is_independent(const Anatomy& whole, const Anatomy& cut, const std::string& dimension) {
  const Op& op = *whole.recipe.op;
  if (cut.nodes != whole.nodes ||
      cut.recipe.output_type(cut.output) == whole.recipe.output_type(whole.output))
    return false;
  const auto is_one_axis_at_most = [&](const Operand& operand) {
    Shape shape = whole.recipe.type_of(operand).shape;
    const Shape kept = cut.recipe.type_of(operand).shape;
    const auto axis = std::ranges::mismatch(shape, kept).in1;
    if (axis != shape.end() && *axis == whole.recipe.integer(dimension))
      *axis = cut.recipe.integer(dimension);
    return shape == kept;
  };
  return std::ranges::all_of(op.inputs, is_one_axis_at_most) &&
         std::ranges::all_of(op.outputs, is_one_axis_at_most) &&
         std::ranges::all_of(whole.nodes, [&](formula::NodeId id) {
           return reads_alike(whole.graph, cut.graph, id);
         });
}

// Halves the longest independent dimension again and again. It leaves enough sums to tell a fault
// from chance, and no extent of 1, which a shape may leave out.
Case smaller_case(Anatomy goal) {
  std::vector<std::string> names = names_of(goal.recipe.op->dimensions);
  const auto extent_of = [&](const std::string& name) { return goal.recipe.integer(name); };
  while (!names.empty() &&
         goal.recipe.output_type(goal.output).element_count() >= 2 * min_outputs) {
    const auto longest = std::ranges::max_element(names, {}, extent_of);
    if (extent_of(*longest) < 4) break;
    Anatomy half = goal.with(*longest, extent_of(*longest) / 2);
    const auto has_too_few = [](const formula::SumSite& site) {
      return site.count < fewest_telling;
    };
    if (is_independent(goal, half, *longest) && std::ranges::none_of(half.sums, has_too_few)) {
      goal = std::move(half);
    } else {
      names.erase(longest);
    }
  }
  return goal.recipe;
}

}  // namespace

Excerpt excerpt(const Problem& problem, const Tensors& results, const Anatomy& anatomy,
                std::int64_t near) {
  Excerpt part{problem, results, near};
  const std::string& output = anatomy.output;
  if (!anatomy.is_known() || results.at(output).size() <= 4 * min_outputs) return part;
  const Case goal = smaller_case(anatomy);
  if (goal.values == problem.values) return part;

  part.problem.unfolded.clear();
  // Outputs of the wrong type cannot be cut.
  std::erase_if(part.results, [&](const auto& named) {
    return named.second.type() != problem.output_type(named.first);
  });
  for (const Dimension& dimension : problem.op->dimensions) {
    const Case before = part.problem;
    const std::int64_t extent = before.integer(dimension.name);
    const std::int64_t kept = goal.integer(dimension.name);
    if (kept == extent) continue;
    part.problem.set(dimension.name, kept);
    const TensorType whole = before.output_type(output);
    const auto inner = static_cast<std::int64_t>(Cut(whole, part.problem.output_type(output)).step /
                                                 size_of(whole.dtype));
    const std::int64_t place = part.near / inner % extent;
    const std::int64_t start = std::min(place / kept * kept, extent - kept);
    part.near = (part.near / inner / extent * kept + place - start) * inner + part.near % inner;
    for (auto& [name, result] : part.results)
      result = window(result, before.output_type(name), part.problem.output_type(name), start);
    for (auto& [name, input] : part.problem.inputs) {
      const Operand& operand = *problem.op->find_input(name);
      input = window(input, before.type_of(operand), part.problem.type_of(operand), start);
    }
  }
  return part;
}

}  // namespace halfcheck
