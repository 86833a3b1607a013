#include "ops/assess.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace halfcheck {
namespace {

// The problem with its subnormal inputs as zeros, if it has any.
std::optional<Problem> with_inputs_flushed(const Problem& problem) {
  std::optional<Problem> flushed;
  for (const auto& [name, input] : problem.inputs) {
    const FloatFormat* format = info(input.dtype()).format;
    if (format == nullptr) continue;
    std::vector<double> values = input.values();
    const auto is_subnormal = [&](double x) {
      return x != 0 && std::abs(x) < format->min_normal();
    };
    if (std::ranges::none_of(values, is_subnormal)) continue;
    for (double& x : values) x = is_subnormal(x) ? std::copysign(0.0, x) : x;
    if (!flushed) flushed = problem;
    flushed->inputs[name] = Tensor(input.type(), values);
  }
  return flushed;
}

bool fits(const Tensor& input, const FloatFormat& operands) {
  const FloatFormat* format = info(input.dtype()).format;
  if (format == nullptr || format->fraction_bits <= operands.fraction_bits) return true;
  for (std::int64_t i = 0; i < input.size(); ++i) {
    if (const double x = input.at(i); round_to(x, operands) != x && !std::isnan(x)) return false;
  }
  return true;
}

// Narrowed operands cost nothing where every input, and every attribute that may multiply one, is a
// value of their format.
Contract for_problem(Contract contract, const Problem& problem) {
  const FloatFormat operands = contract.operand_format();
  const auto attribute_fits = [&](const auto& named) {
    const double* real = std::get_if<double>(&named.second);
    return real == nullptr || round_to(*real, operands) == *real;
  };
  contract.inputs_fit_operands =
      operands != formats::f32 && std::ranges::all_of(problem.values, attribute_fits) &&
      std::ranges::all_of(problem.inputs,
                          [&](const auto& named) { return fits(named.second, operands); });
  return contract;
}

Reference reference_of(const Problem& problem) {
  return [&problem](Expectation& expect) { problem.op->reference(problem, expect); };
}

// A kernel that flushes may or may not flush its inputs, so each element is held to whichever of
// the two references it is nearer to.
Judgement compare_either(const Problem& kept, const Problem& flushed, const Tensor& out,
                         const Contract& contract, ZerosFail zeros) {
  const Collected first = collect(out.size(), contract, reference_of(kept));
  const Collected second = collect(out.size(), contract, reference_of(flushed));
  return compare(
      out, contract,
      [&](Expectation& expect) {
        if (first.exact_rule) expect.require_exact_bits(*first.exact_rule);
        expect.offer_addends(first.addends);
        expect.rows(out.size(), 1, 0, [&](std::int64_t i, Results& results) {
          const auto excess = [got = out.at(i)](const Estimate& x) {
            if (x.is_unjudged() || x.value == got || (std::isnan(x.value) && std::isnan(got)))
              return -infinity;
            return std::fmin(std::abs(got - x.value) - x.error, infinity);
          };
          const Estimate& a = first.estimates[i];
          const Estimate& b = second.estimates[i];
          results.push(excess(b) < excess(a) ? b : a);
        });
      },
      zeros);
}

}  // namespace

Judgement assess(const Problem& problem, const Tensor& out, const Contract& contract,
                 ZerosFail zeros) {
  const Op& op = *problem.op;
  if (problem.must_be_refused()) {
    return Judgement::failure(
        Cause::not_refused, "gave an output, but must refuse (a manifest does so by `requires`): " +
                                *op.must_refuse(problem));
  }
  if (const TensorType wanted = problem.output_type(); out.type() != wanted) {
    return Judgement::failure(
        out.dtype() != wanted.dtype ? Cause::wrong_dtype : Cause::wrong_shape,
        fmt::format("out is {}, but {} was asked for", to_text(out.type()), to_text(wanted)));
  }
  if (op.judge) return op.judge(problem, out);
  const Contract in_force = for_problem(contract, problem);
  const std::optional<Problem> flushed =
      contract.flush_to_zero ? with_inputs_flushed(problem) : std::nullopt;
  return flushed ? compare_either(problem, *flushed, out, in_force, zeros)
                 : compare(out, in_force, reference_of(problem), zeros);
}

std::string describe_contract(const Op& op, const Contract& contract) {
  const bool is_estimate = !op.declared_in.empty() && !contract.tolerance.is_given();
  return contract.describe() + (is_estimate ? "; the bound of " + op.name + " is an estimate" : "");
}

std::vector<Estimate> estimates(const Problem& problem, const Contract& contract) {
  return collect(problem.output_type().element_count(), for_problem(contract, problem),
                 reference_of(problem))
      .estimates;
}

}  // namespace halfcheck
