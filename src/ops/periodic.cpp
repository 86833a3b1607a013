#include "ops/periodic.hpp"

#include <algorithm>

#include "ops/independence.hpp"
#include "ops/input_builder.hpp"
#include "support/parallel.hpp"

namespace halfcheck {
namespace {

constexpr std::string_view pattern_name = "periodic";

bool has_pattern(const Op& op, std::string_view name) {
  return std::ranges::count(op.patterns, name, &Pattern::name) > 0;
}

// The op's plainest pattern that can be judged tightly. The sums of a product are long here, and
// that of a dot product also repeats.
std::string tile_pattern(const Op& op) {
  if (op.has_derived_cases) return "normal";
  if (op.has_dimension("k") && has_pattern(op, "cancelling")) return "cancelling";
  if (op.find_attribute("incx") != nullptr) return "sparse";
  for (const char* name : {"ragged", "scattered", "normal"}) {
    if (has_pattern(op, name)) return name;
  }
  return op.patterns.front().name;
}

// The dimension whose rows an op's indices name, if it has any.
std::optional<std::string> table_dimension(const Op& op) {
  if (op.has_derived_cases || op.find_input("indices") == nullptr) return std::nullopt;
  return op.has_dimension("vocab") ? "vocab" : "rows";
}

// An odd number, so that an offset that wraps at a power of two lands on other values. It gives a
// tile of some 65,536 elements, whose pieces are at least a cache line or two long.
std::int64_t period_along(const Case& recipe, const std::string& dimension) {
  constexpr std::int64_t tile_elements = 1 << 16;
  constexpr std::int64_t least_piece = 64;
  Case two = recipe;
  Case three = recipe;
  two.values[dimension] = std::int64_t{2};
  three.values[dimension] = std::int64_t{3};
  std::int64_t slice = 1;
  std::int64_t least = 3;
  for (const Operand& operand : joined(recipe.op->inputs, {recipe.op->main_output()})) {
    const TensorType type = three.type_of(operand);
    if (type == two.type_of(operand)) continue;
    slice = std::max(slice, type.element_count() / 3);
    if (type.shape.size() > 1 && type.shape.back() != two.type_of(operand).shape.back())
      least = least_piece;
  }
  return std::min(recipe.integer(dimension), std::max(least, tile_elements / slice) | 1);
}

// Of the elements of a strided input: incx for x.
std::int64_t stride_of(const Case& recipe, const std::string& input) {
  return !recipe.op->has_derived_cases && recipe.has("inc" + input) ? recipe.integer("inc" + input)
                                                                    : 1;
}

void fill_whole(InputBuilder& in) {
  constexpr std::int64_t chunk = 1 << 20;
  const PeriodicProblem periodic(in.problem(), in.seed());
  for (const auto& entry : periodic.inputs) {
    Tensor& whole = in.tensor(entry.first);
    const std::size_t size = size_of(whole.dtype());
    parallel_for((whole.size() + chunk - 1) / chunk, [&](std::int64_t part) {
      const std::int64_t first = part * chunk;
      entry.second.read(
          first, whole.bytes().subspan(first * size, std::min(chunk, whole.size() - first) * size));
    });
  }
}

}  // namespace

Pattern periodic_pattern() { return {std::string(pattern_name), fill_whole}; }

bool is_periodic(const Case& recipe) {
  return recipe.pattern == pattern_name && !recipe.op->estimated_reference;
}

std::int64_t largest_tensor(const Case& recipe) {
  std::int64_t largest = recipe.output_type().element_count();
  for (const Operand& input : recipe.op->inputs) {
    if (recipe.has(input.name)) largest = std::max(largest, recipe.type_of(input).element_count());
  }
  return largest;
}

std::vector<std::string> repeatable_dimensions(const Op& op) {
  if (op.has_derived_cases) return names_of(op.dimensions);
  if (const std::optional<std::string> table = table_dimension(op)) return {*table};
  if (op.has_dimension("count")) return {"count"};
  std::vector<std::string> names = {"batch", "rows", "m", "n"};
  std::erase_if(names, [&](const std::string& name) { return !op.has_dimension(name); });
  return names;
}

PeriodicProblem::PeriodicProblem(const Case& recipe, std::uint64_t seed)
    : Case(recipe), tile{recipe, {}} {
  const std::string dimension = std::ranges::max(
      repeatable_dimensions(*op), {}, [&](const std::string& name) { return integer(name); });
  Case small = recipe;
  small.pattern = tile_pattern(*op);
  for (const Operand& input : op->inputs) {
    if (stride_of(recipe, input.name) > 1) small.values["inc" + input.name] = std::int64_t{1};
  }
  const std::int64_t extent = integer(dimension);
  const std::optional<Repetition> way =
      op->has_derived_cases
          ? repetition_along(recipe, dimension)
          : Repetition{table_dimension(*op) ? std::optional<std::string>("indices") : std::nullopt,
                       1};
  const std::int64_t period =
      std::clamp(way ? way->least_period : 0, period_along(small, dimension), extent);
  small.values[dimension] = period;
  const bool is_cut = period < extent;
  // One row of the table is padding, and those that repeat it are not.
  const bool loses_padding = is_cut && !op->has_derived_cases && has("padding_idx");
  if (loses_padding) small.values["padding_idx"] = Value();
  tile = generate(small, seed);

  for (const auto& [name, tensor] : tile.inputs)
    inputs[name] = {tensor, type_of(*op->find_input(name)).shape, stride_of(recipe, name)};
  if (!is_cut) return;
  const bool is_table = way && way->index;
  if (is_table) {
    RepeatedTensor& indices = inputs[*way->index];
    indices = indices.with_tile(into_last_period(indices.tile(), period, extent));
  }

  const bool output_grows = tile.output_type() != output_type();
  if (!way || loses_padding || op->inputs.empty() || (!output_grows && !is_table)) {
    output = Output::unrelated;
  } else if (output_grows && is_table) {
    output = Output::last_period;
    Problem& nothing_added = idle.emplace(tile);
    for (auto& [name, tensor] : nothing_added.inputs) {
      if (is_float(tensor.dtype()) && tensor.type() == inputs[name].type())
        tensor = Tensor(tensor.type());
    }
  }
}

bool PeriodicProblem::follows_tile(std::string_view name) const {
  if (output == Output::unrelated) return false;
  if (name == op->main_output().name) return true;
  const bool is_cut = tile.byte_count() < byte_count();
  return output == Output::repeats && (!is_cut || tile.output_type(name) != output_type(name));
}

}  // namespace halfcheck
