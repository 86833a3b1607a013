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

// Each of a product's two factors may be truncated to the narrower format.
double narrowing_error(const Sum& sum, const SumRules& rules) {
  if (sum.factors == nullptr || sum.factors->fraction_bits <= rules.operands.fraction_bits)
    return 0;
  return 2 * rules.operands.epsilon() * sum.magnitude;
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

// Let u be the accumulator's epsilon, 2^-23 by default, and M = sum|terms|.
//
// Worst case: each add errs by under one ulp of a partial sum, and no partial sum exceeds M. So n
// terms in any order err by at most (n - 1) u M, and rounding products adds u M.
//
// If every term is a multiple of a normal power of two q and u M < q, every partial sum is a
// multiple of q that the accumulator holds, even after a tensor core has aligned it: no error.
// Otherwise terms or partial sums may lie below the normal range. Each product may be lost there,
// and so may each operand and result of an atomic add.
//
// The least accurate legal kernel adds one term at a time, from either end, and truncates. Each add
// loses u/2 of the running total on average, which is the drift. In another order the running total
// is a random bridge, whose mean has a deviation of sqrt(sum(terms^2) / 12), and that is noise. So
// is the spread of the n losses themselves.
Estimate Sum::total(const SumRules& rules) const {
  if (inherited.is_unjudged() || (masked && !std::isnan(value))) return unjudged(value);
  if (!std::isfinite(value)) return exact(value);

  const double most = magnitude + inherited.error;
  const bool may_come_back = magnitude > std::abs(value) || rules.is_narrow;
  if (may_come_back && (most + std::abs(value)) / 2 > rules.largest) return unjudged(value);

  const double narrowing = narrowing_error(*this, rules);
  const bool stays_normal = quantum >= rules.min_normal;
  if (inherited.error + narrowing == 0 && stays_normal && most * rules.epsilon < quantum)
    return exact(value);

  const bool has_products = factors != nullptr;
  const bool rounds_terms = has_products || rules.is_narrow;
  const double roundings = rounds_terms ? count : std::max(count - 1, 0.0);
  const bool may_flush = !stays_normal && (has_products || rules.flushes_terms);
  const double fixed = narrowing + (may_flush ? count * rules.underflow : 0);

  const double forward = travel / std::max(count, 1.0);
  const double running = std::max(forward, std::abs(value) - forward);
  const double spread = std::sqrt(squares);
  if (rules.errors_are_random) {
    // A random walk of the n roundings, and the stall of terms with one sign.
    const double stall =
        roundings / 2 * running * std::abs(value) / std::max(magnitude, rules.min_normal);
    return {value, inherited.error + fixed +
                       rules.epsilon * (std::sqrt(roundings) * (running + spread) + stall)};
  }
  const double rounding_noise = rules.epsilon * (roundings / 2 * spread / std::sqrt(12.0) +
                                                 std::sqrt(roundings) * (running + spread) / 2);
  return {value, inherited.error + fixed + roundings * rules.epsilon * most,
          inherited.drift + fixed + roundings * rules.epsilon / 2 * running,
          inherited.noise + rounding_noise};
}

}  // namespace halfcheck
