#pragma once

#include "formula/evaluation.hpp"
#include "formula/formula.hpp"
#include "judge/comparison.hpp"

namespace halfcheck::formula {

using Lines = std::vector<std::string>;

inline Tensor tensor(DType dtype, Shape shape, const std::vector<double>& values) {
  return {{dtype, std::move(shape)}, values};
}

inline Tensor vector_of(DType dtype, const std::vector<double>& values) {
  return tensor(dtype, {std::ssize(values)}, values);
}

// The results give the outputs' types.
inline Graph graph_for(const Lines& lines, const Tensors& inputs, const Tensors& results,
                       DType dtype = DType::bf16) {
  Bindings bindings{dtype};
  for (const auto& [name, input] : inputs) bindings.inputs[name] = input.type();
  for (const auto& [name, result] : results) bindings.outputs.emplace_back(name, result.type());
  return Formula(lines).graph(bindings);
}

// The names of the outputs that do not pass.
inline Lines failures(const Lines& lines, const Tensors& inputs, const Tensors& results) {
  Evaluation evaluation(graph_for(lines, inputs, results), inputs, results);
  Lines failed;
  for (const auto& result : results) {
    const Reference reference = [&](Expectation& expect) {
      evaluation.describe(result.first, expect);
    };
    if (compare(result.second, {}, reference).verdict != Verdict::pass)
      failed.push_back(result.first);
  }
  return failed;
}

inline std::vector<Estimate> estimates_of(const Lines& lines, const Tensors& inputs,
                                          const Shape& shape) {
  const Tensor out({DType::f32, shape});
  Evaluation evaluation(graph_for(lines, inputs, {{"out", out}}), inputs);
  return collect(out.size(), {}, [&](Expectation& expect) { evaluation.describe("out", expect); })
      .estimates;
}

}  // namespace halfcheck::formula
