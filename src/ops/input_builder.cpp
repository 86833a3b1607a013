#include "ops/input_builder.hpp"

#include "support/parallel.hpp"

namespace halfcheck {

InputBuilder::InputBuilder(Problem& problem, std::uint64_t seed)
    : problem_(problem), seed_(seed), random_(Random(seed).stream(problem.id())) {
  for (const Operand& input : problem.op->inputs) {
    if (problem.has(input.name)) problem.inputs[input.name] = Tensor(problem.type_of(input));
  }
}

template <class Store>
void InputBuilder::for_each_cell(const std::string& name, Store store) {
  if (!problem_.has(name)) return;
  constexpr std::int64_t chunk = 1 << 14;
  Tensor& target = tensor(name);
  const Random values = random(name);
  const FloatFormat* own_format = info(target.dtype()).format;
  const FloatFormat& format = own_format != nullptr ? *own_format : formats::f32;
  const std::int64_t cols = target.shape().empty() ? 1 : target.shape().back();
  parallel_for((target.size() + chunk - 1) / chunk, [&](std::int64_t part) {
    const std::int64_t first = part * chunk;
    const std::int64_t end = std::min(first + chunk, target.size());
    for (Cell cell{first, first / cols, first % cols, cols, format, values}; cell.index < end;
         ++cell.index) {
      store(target, cell);
      if (++cell.col == cols) {
        cell.col = 0;
        ++cell.row;
      }
    }
  });
}

void InputBuilder::fill(const std::string& name, const CellValue& value) {
  for_each_cell(name,
                [&](Tensor& target, const Cell& cell) { target.set(cell.index, value(cell)); });
}

void InputBuilder::fill_bits(const std::string& name,
                             const std::function<std::uint64_t(const Cell&)>& bits) {
  for_each_cell(name,
                [&](Tensor& target, const Cell& cell) { target.set_bits(cell.index, bits(cell)); });
}

Problem generate(const Case& recipe, std::uint64_t seed) {
  Problem problem{recipe, {}};
  InputBuilder builder(problem, seed);
  recipe.op->pattern(recipe.pattern).fill(builder);
  return problem;
}

}  // namespace halfcheck
