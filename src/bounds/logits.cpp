#include "bounds/logits.hpp"

#include "bounds/vector_exp.hpp"
#include "support/aligned.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// Half an ulp of the sum at most, which is at least 1.
constexpr double negligible = f32_ulp / 2;

struct Tally {
  double max = -infinity;
  double rises = 0;  // At least how often the running maximum rises.
  Sum terms;         // Those that are not negligible.
  double rest = 0;   // The total of the others.
  double ties = 0;   // How many terms are at the maximum.
  double depth = 0;  // The total of term * (max - x).
  double roots = 0;  // At least the total of sqrt(term).
};

// Runs grow with the position, so that in a shuffled row each has few values above all before it.
HALFCHECK_VECTORISED
void find_max(Tally& tally, std::int64_t first_col, std::span<const double> x) {
  for (std::int64_t first = 0; first < std::ssize(x);) {
    const std::int64_t end =
        std::min(first + std::max<std::int64_t>(3 * (first_col + first), 32), std::ssize(x));
    const double before = tally.max;
    double max = before;
    double rises = 0;
#pragma omp simd reduction(max : max) reduction(+ : rises)
    for (std::int64_t i = first; i < end; ++i) {
      max = x[i] > max ? x[i] : max;
      rises += x[i] > before ? 1 : 0;
    }
    tally.max = max;
    tally.rises += rises;
    first = end;
  }
}

// Halving the bits follows the root's tangents at even powers of two, and so lies above it.
double root_or_more(double x) {
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(x) >> 1) + (0x3FFULL << 51));
}

HALFCHECK_VECTORISED
void add_exponentials(Tally& tally, std::span<const double> x, double* powers) {
  AlignedArray<double, RowChunks::chunk_size> terms;
  const double max = tally.max;
  double rest = 0;
  double ties = 0;
  double depth = 0;
  double roots = 0;
#pragma omp simd reduction(+ : rest, ties, depth, roots)
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double term = vector_exp(x[i] - max);
    powers[i] = term;
    terms[i] = term < negligible ? 0 : term;
    rest += term < negligible ? term : 0;
    ties += x[i] == max ? 1 : 0;
    depth += term > 0 ? term * (max - x[i]) : 0;
    roots += root_or_more(term);
  }
  tally.terms.add_all({terms.data(), x.size()});
  tally.rest += rest;
  tally.ties += ties;
  tally.depth += depth;
  tally.roots += roots;
}

}  // namespace

// Let u = 2^-23, and d = max - x.
//
// A term errs by 2.5 + 2.173 d ulps. Scaling x and max by log2(e) before subtracting rounds each to
// nearest, which adds u |max| to the exponent, or nothing at a maximum that is a power of two. That
// is excused only up to 1/64, which logits of 2^17 reach.
//
// Adding a negligible term errs by no more than the term, so only the others count as adds.
//
// An online softmax multiplies the sum by exp(old max - new max), for 3.5 ulps, whenever its
// maximum rises; the errors that grow with the step add up to those of d. In some order, every term
// below the maximum is such a rise. But a rise acts only on smaller terms, so all of them together
// act on no more than the smaller term of each pair. That is at most the pair's geometric mean, and
// these add up to under sum(sqrt(term))^2 / 2. A real kernel meets no more rises than there are
// along the row.
LogitRow sum_exponentials(const RowChunks& x, const SumRules& rules, std::span<double> powers) {
  Tally tally;
  x.for_each([&](std::int64_t first, auto values) { find_max(tally, first, values); });
  AlignedArray<double, RowChunks::chunk_size> unwanted;
  x.for_each([&](std::int64_t first, auto values) {
    add_exponentials(tally, values, powers.empty() ? unwanted.data() : &powers[first]);
  });
  const double value = tally.terms.value + tally.rest;
  if (std::isnan(value)) return {tally.max, exact(value), 0, 0};

  const double folding = std::expm1(std::min(f32_ulp * std::abs(tally.max), 1.0 / 64));
  const double folding_at_max = is_power_of_two(tally.max) ? 0 : folding;
  if (folding_at_max > 0 || tally.rest >= negligible) tally.terms.quantum = negligible;
  const Estimate added = shared_by_row(tally.terms.total(rules));

  const double of_terms = f32_ulp * (2.5 * value + ulps_per_depth * tally.depth) +
                          folding * (value - tally.ties) + folding_at_max * tally.ties + tally.rest;
  const double rescaling = (2.5 * f32_ulp + rules.epsilon) * value;
  const double most_rises =
      std::min(tally.terms.count - tally.ties, tally.roots * tally.roots / (2 * value));
  const Estimate sum = {value, added.error + of_terms + rescaling * most_rises,
                        added.drift + of_terms + rescaling * std::min(tally.rises, most_rises)};
  return {tally.max, sum, folding, folding_at_max};
}

}  // namespace halfcheck
