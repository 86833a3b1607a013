#include "ops/hypotheses.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "judge/comparison.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// Each hypothesis runs the reference again, and may copy the inputs.
constexpr double most_bytes = 1 << 25;

// Zeroes what a tensor has beyond the shape `kept`, which differs from its own in one extent.
Tensor with_tail_zeroed(const Tensor& tensor, const Shape& kept) {
  const auto axis = std::ranges::mismatch(tensor.shape(), kept).in1 - tensor.shape().begin();
  const TensorType inner{tensor.dtype(), {kept.begin() + axis + 1, kept.end()}};
  const std::size_t whole = tensor.shape()[axis] * inner.byte_count();
  Tensor cut(tensor.type());
  for (std::size_t first = 0; first < tensor.bytes().size(); first += whole) {
    std::ranges::copy(tensor.bytes().subspan(first, kept[axis] * inner.byte_count()),
                      cut.bytes().subspan(first).begin());
  }
  return cut;
}

// Nothing unless the output sums over `dimension`, as its shape does not depend on it.
std::optional<Problem> without_last(const Problem& problem, const std::string& dimension,
                                    std::int64_t lost) {
  Case shorter = problem;
  shorter.set(dimension, problem.integer(dimension) - lost);
  if (shorter.output_type() != problem.output_type()) return std::nullopt;
  std::optional<Problem> cut;
  for (const auto& [name, input] : problem.inputs) {
    const Shape kept = shorter.type_of(*problem.op->find_input(name)).shape;
    if (!is_float(input.dtype()) || kept == input.shape() || kept.size() != input.shape().size())
      continue;
    if (!cut) cut = problem;
    cut->inputs[name] = with_tail_zeroed(input, kept);
  }
  return cut;
}

// What a loop in steps of a power of two leaves out: its remainder, or one whole step.
std::optional<Finding> lost_tail(const Problem& problem, const Tensor& out,
                                 const Contract& contract) {
  for (const Dimension& dimension : problem.op->dimensions) {
    const std::int64_t length = problem.integer(dimension.name);
    std::set<std::int64_t> tails;
    for (std::int64_t step = 1; step < length && step <= 1024; step *= 2) {
      tails.insert(length % step != 0 ? length % step : step);
    }
    for (const std::int64_t lost : tails) {
      const std::optional<Problem> cut = without_last(problem, dimension.name, lost);
      if (!cut) break;
      if (!passes(out, contract, [&](Expectation& expect) { cut->op->reference(*cut, expect); }))
        continue;
      return Finding{"lost_terms", fmt::format("it is right if the last {} of {}={} are left out",
                                               grouped(lost), dimension.name, length)};
    }
  }
  return std::nullopt;
}

// Rounding errors do not follow the result's sign and size, as those of a wrong factor do.
bool is_misscaled(const Problem& problem, const Tensor& out) {
  const std::vector<Estimate> expected = estimates(problem);
  double product = 0;
  double value_squares = 0;
  double error_squares = 0;
  std::int64_t negative = 0;
  for (std::int64_t i = 0; i < out.size(); ++i) {
    const double error = out.at(i) - expected[i].value;
    if (!std::isfinite(error)) continue;
    product += error * expected[i].value;
    value_squares += expected[i].value * expected[i].value;
    error_squares += error * error;
    negative += expected[i].value < 0 ? 1 : 0;
  }
  return std::min(negative, out.size() - negative) > 16 &&
         product * product > 0.7 * value_squares * error_squares;
}

// Among equal terms, an accumulator that stops growing looks just like a lost tail.
bool has_equal_terms(const Problem& problem) {
  std::set<std::uint64_t> seen;
  for (const auto& [name, input] : problem.inputs) {
    for (std::int64_t i = 0; is_float(input.dtype()) && i < input.size() && seen.size() < 8; ++i)
      seen.insert(input.bits(i));
  }
  return seen.size() < 8;
}

}  // namespace

std::optional<DType> explaining_accumulator(const Problem& problem, const Tensor& out,
                                            const Contract& contract) {
  for (const DType narrow : {DType::f16, DType::bf16}) {
    if (size_of(problem.dtype) == 2 && narrow != problem.dtype) continue;
    Contract hypothesis = contract;
    hypothesis.accumulator = narrow;
    hypothesis.errors_are_random = true;
    const Judgement found = assess(problem, out, hypothesis);
    if (found.verdict == Verdict::pass) return narrow;
  }
  return std::nullopt;
}

void explain_failure(const Problem& problem, const Tensor& out, const Contract& contract,
                     Judgement& judgement) {
  if (judgement.verdict != Verdict::fail || !judgement.errors || !problem.op->reference) return;
  if ((judgement.cause != "unknown" && !judgement.is_tentative) || contract.tolerance.is_given())
    return;
  if (problem.byte_count() > most_bytes || !problem.op->declared_in.empty()) return;

  std::optional<Finding> finding = lost_tail(problem, out, contract);
  // One step of error is as well explained by the rounding that was named already.
  const bool is_one_step = judgement.cause != "unknown" && judgement.errors->max_ulp < 1;
  if (finding ? has_equal_terms(problem) : !is_one_step) {
    const std::optional<DType> narrow = explaining_accumulator(problem, out, contract);
    if (narrow && !is_misscaled(problem, out)) {
      finding = {
          "narrow_accumulator",
          fmt::format("the errors are of the size that sums kept in {} make", name_of(*narrow))};
    }
  }
  if (!finding) return;
  judgement.explain(*finding);
  judgement.is_tentative = judgement.counts.wrong > 0 &&
                           judgement.counts.wrong < Judgement::fewest_telling &&
                           finding->cause == "narrow_accumulator";
}

}  // namespace halfcheck
