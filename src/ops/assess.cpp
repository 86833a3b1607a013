#include "ops/assess.hpp"

#include <fmt/format.h>

namespace halfcheck {
namespace {

Reference reference_of(const Problem& problem) {
  return [&problem](Expectation& expect) { problem.op->reference(problem, expect); };
}

}  // namespace

Judgement assess(const Problem& problem, const Tensor& out, const Contract& contract) {
  const Op& op = *problem.op;
  if (problem.must_be_refused()) {
    return Judgement::failure("not_refused",
                              "gave an output, but must refuse: " + *op.must_refuse(problem));
  }
  if (const TensorType wanted = problem.output_type(); out.type() != wanted) {
    return Judgement::failure(
        out.dtype() != wanted.dtype ? "wrong_dtype" : "wrong_shape",
        fmt::format("out is {}, but {} was asked for", to_text(out.type()), to_text(wanted)));
  }
  return op.judge ? op.judge(problem, out) : compare(out, contract, reference_of(problem));
}

std::vector<Estimate> estimates(const Problem& problem, const Contract& contract) {
  return collect(problem.output_type().element_count(), contract, reference_of(problem));
}

}  // namespace halfcheck
