#include "diagnose/cuts.hpp"

#include <algorithm>

namespace halfcheck {
namespace {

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

Tensor with_tail_zeroed(const Tensor& tensor, const TensorType& kept) {
  const Cut cut(tensor.type(), kept);
  Tensor zeroed(tensor.type());
  for (std::size_t first = 0; first < tensor.bytes().size(); first += cut.whole_run) {
    std::ranges::copy(tensor.bytes().subspan(first, cut.kept_run),
                      zeroed.bytes().subspan(first).begin());
  }
  return zeroed;
}

// The longest dimension along which the outputs, and their inputs, have nothing to do with each
// other. It must be long enough that its half is still more than 1, which a shape may leave out.
std::optional<std::string> longest_independent(const Case& recipe) {
  const Op& op = *recipe.op;
  if (op.inputs.empty() || op.has_role(Role::index) || !op.declared_in.empty()) return std::nullopt;
  std::optional<std::string> longest;
  for (const std::string name : {"batch", "rows", "m", "n", "q_len"}) {
    const auto shows_it = [&](const std::string& extent) {
      return extent == name || folded_name(extent) == name;
    };
    if (std::ranges::none_of(op.main_output().shape, shows_it)) continue;
    if (name == "q_len" && recipe.flag("is_causal")) continue;
    if (recipe.integer(name) > (longest ? recipe.integer(*longest) : 3)) longest = name;
  }
  return longest;
}

}  // namespace

Excerpt excerpt(const Problem& problem, const Tensor& out, std::int64_t near) {
  constexpr std::int64_t fewest_outputs = 4096;
  if (out.size() <= 4 * fewest_outputs) return {problem, out};
  Excerpt part{problem, out};
  part.problem.unfolded.clear();
  Case goal = part.problem;
  while (goal.output_type().element_count() >= 2 * fewest_outputs) {
    const std::optional<std::string> name = longest_independent(goal);
    if (!name || (*name == "rows" && goal.integer("rows") < 16)) break;
    goal.set(*name, goal.integer(*name) / 2);
  }
  if (goal.values == problem.values) return {problem, out};

  for (const Dimension& dimension : problem.op->dimensions) {
    const Case before = part.problem;
    const std::int64_t extent = before.integer(dimension.name);
    const std::int64_t kept = goal.integer(dimension.name);
    if (kept == extent) continue;
    part.problem.set(dimension.name, kept);
    const TensorType whole = before.output_type();
    const auto inner = static_cast<std::int64_t>(Cut(whole, part.problem.output_type()).step /
                                                 size_of(whole.dtype));
    const std::int64_t place = near / inner % extent;
    const std::int64_t start = std::min(place / kept * kept, extent - kept);
    near = (near / inner / extent * kept + place - start) * inner + near % inner;
    part.out = window(part.out, whole, part.problem.output_type(), start);
    for (auto& [name, input] : part.problem.inputs) {
      const Operand& operand = *problem.op->find_input(name);
      input = window(input, before.type_of(operand), part.problem.type_of(operand), start);
    }
  }
  return part;
}

std::optional<Problem> without_last(const Problem& problem, const std::string& dimension,
                                    std::int64_t lost) {
  Case shorter = problem;
  shorter.set(dimension, problem.integer(dimension) - lost);
  if (shorter.output_type() != problem.output_type()) return std::nullopt;
  std::optional<Problem> cut;
  for (const auto& [name, input] : problem.inputs) {
    const TensorType kept = shorter.type_of(*problem.op->find_input(name));
    if (!is_float(input.dtype()) || kept.shape == input.shape() ||
        kept.shape.size() != input.shape().size())
      continue;
    if (!cut) cut = problem;
    cut->inputs[name] = with_tail_zeroed(input, {input.dtype(), kept.shape});
  }
  return cut;
}

}  // namespace halfcheck
