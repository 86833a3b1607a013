#include "ops/input_builder.hpp"

#include "support/parallel.hpp"

namespace halfcheck {

InputBuilder::InputBuilder(Problem& problem, std::uint64_t seed)
    : problem_(problem), seed_(seed), random_(Random(seed).stream(problem.id())) {
  for (const Operand& input : problem.op->inputs) {
    if (problem.has(input.name)) problem.inputs[input.name] = Tensor(problem.type_of(input));
  }
}

template <class ValueOf, class Store>
void InputBuilder::fill_batches(const std::string& name, const ValueOf& value_of, Store store) {
  if (!problem_.has(name)) return;
  constexpr std::int64_t chunk = 1 << 14;
  Tensor& target = tensor(name);
  const Random values = random(name);
  const FloatFormat* own_format = info(target.dtype()).format;
  const FloatFormat& format = own_format != nullptr ? *own_format : formats::f32;
  const std::int64_t cols = target.shape().empty() ? 1 : target.shape().back();
  parallel_for((target.size() + chunk - 1) / chunk, [&](std::int64_t part) {
    const std::int64_t first = part * chunk;
    std::vector<typename ValueOf::result_type> batch(std::min(chunk, target.size() - first));
    BufferedRandom draws(values);
    Cell cell{first, first / cols, first % cols, cols, format, values, &draws};
    for (auto& value : batch) {
      value = value_of(cell);
      ++cell.index;
      if (++cell.col == cols) {
        cell.col = 0;
        ++cell.row;
      }
    }
    store(target, first, batch);
  });
}

void InputBuilder::fill(const std::string& name, const CellValue& value) {
  fill_batches(name, value, std::mem_fn(&Tensor::write));
}

void InputBuilder::fill_bits(const std::string& name,
                             const std::function<std::uint64_t(const Cell&)>& bits) {
  fill_batches(name, bits, [](Tensor& target, std::int64_t index, const auto& codes) {
    for (const std::uint64_t code : codes) target.set_bits(index++, code);
  });
}

Problem generate(const Case& recipe, std::uint64_t seed) {
  Problem problem{recipe, {}};
  InputBuilder builder(problem, seed);
  recipe.op->pattern(recipe.pattern).fill(builder);
  return problem;
}

}  // namespace halfcheck
