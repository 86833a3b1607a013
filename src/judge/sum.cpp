#include "judge/sum.hpp"

#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// Adds a run of terms at once. The running total is sampled at the run's two ends.
template <class TermAt, class MagnitudeAt>
void add_run(Sum& sum, std::size_t first, std::size_t end, TermAt term_at,
             MagnitudeAt magnitude_at) {
  double value = 0;
  double magnitude = 0;
  double quantum = sum.quantum;
  double count = 0;
  double squares = 0;
#pragma omp simd reduction(+ : value, magnitude, count, squares) reduction(min : quantum)
  for (std::size_t i = first; i < end; ++i) {
    const double term = term_at(i);
    const double bit = lowest_bit(std::abs(term));
    const double aligned = magnitude_at(i);
    value += term;
    magnitude += term != 0 ? aligned : 0;
    quantum = std::min(quantum, term != 0 ? bit : infinity);
    count += term != 0 ? 1 : 0;
    squares += term * term;
  }
  sum.travel += count * (std::abs(sum.value) + std::abs(sum.value + value)) / 2;
  sum.value += value;
  sum.magnitude += magnitude;
  sum.quantum = quantum;
  sum.count += count;
  sum.squares += squares;
}

std::size_t run_length(std::size_t terms) {
  return std::clamp<std::size_t>(terms / 64 * 8, 16, 256);
}

HALFCHECK_VECTORISED
void add_terms(Sum& sum, std::span<const double> terms) {
  const std::size_t run = run_length(terms.size());
  for (std::size_t first = 0; first < terms.size(); first += run) {
    add_run(
        sum, first, std::min(first + run, terms.size()), [&](std::size_t i) { return terms[i]; },
        [&](std::size_t i) { return std::abs(terms[i]); });
  }
}

HALFCHECK_VECTORISED
void add_pairs(Sum& sum, std::span<const double> a, std::span<const double> b,
               const FloatFormat format) {
  const std::size_t run = run_length(a.size());
  for (std::size_t first = 0; first < a.size(); first += run) {
    add_run(
        sum, first, std::min(first + run, a.size()), [&](std::size_t i) { return a[i] * b[i]; },
        [&](std::size_t i) { return Sum::aligned(a[i], format) * Sum::aligned(b[i], format); });
  }
}

}  // namespace

SumRules::SumRules(const Contract& contract, Adds kind_of_adds)
    : operands(contract.operand_format()) {
  const FloatFormat accumulator = contract.accumulator_format();
  epsilon = accumulator.epsilon();
  largest = accumulator.max();
  min_normal = accumulator.min_normal();
  errors_are_random = contract.errors_are_random;
  is_narrow = accumulator != formats::f32;
  flushes_terms = kind_of_adds == Adds::maybe_atomic || contract.flush_to_zero || is_narrow;
  const bool keeps_subnormals = accumulator == formats::f16 && !contract.flush_to_zero;
  underflow = keeps_subnormals ? accumulator.min_subnormal() : min_normal;
}

SumRules::Resolved SumRules::resolve(const FloatFormat* factors) const {
  const bool has_products = factors != nullptr;
  // Each of a product's two factors may be truncated to the narrower format.
  const bool narrows = has_products && factors->fraction_bits > operands.fraction_bits;
  return {epsilon,
          largest,
          min_normal,
          has_products || flushes_terms ? underflow : 0,
          narrows ? 2 * operands.epsilon() : 0,
          has_products || is_narrow ? 0.0 : 1.0,
          is_narrow ? 1.0 : 0.0,
          errors_are_random ? 1.0 : 0.0};
}

void Sum::add_all(std::span<const double> terms) { add_terms(*this, terms); }

void Sum::add_products(std::span<const double> a, std::span<const double> b,
                       const FloatFormat& format) {
  const Sum before = *this;
  factors = &format;
  add_pairs(*this, a, b, format);
  if (!std::isnan(value)) return;
  *this = before;  // That NaN may be a masked one.
  for (std::size_t i = 0; i < a.size(); ++i) add_product(a[i], b[i], format);
}

}  // namespace halfcheck
