#include "bounds/moments.hpp"

#include "support/aligned.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// Of a row about its mean.
struct Deviations {
  Sum squares;
  double distance = 0;  // sum|x - mean|
  double running = 0;   // sum(x - mean) so far
  double wander = 0;    // The largest |running|, sampled.
};

HALFCHECK_VECTORISED
void add_deviations(Deviations& row, std::span<const double> x, double mean, std::size_t run) {
  AlignedArray<double, RowChunks::chunk_size> squares;
  for (std::size_t first = 0; first < x.size(); first += run) {
    const std::size_t end = std::min(first + run, x.size());
    double distance = 0;
    double total = 0;
#pragma omp simd reduction(+ : distance, total)
    for (std::size_t i = first; i < end; ++i) {
      const double deviation = x[i] - mean;
      squares[i] = deviation * deviation;
      distance += std::abs(deviation);
      total += deviation;
    }
    row.distance += distance;
    row.running += total;
    row.wander = std::max(row.wander, std::abs(row.running));
  }
  row.squares.add_all({squares.data(), x.size()});
}

Deviations deviations(const RowChunks& x, double mean) {
  const std::int64_t run = std::max<std::int64_t>(x.size / 32 * 8, 64);
  Deviations found;
  x.for_each([&](std::int64_t, auto values) { add_deviations(found, values, mean, run); });
  return found;
}

// Each square errs by `ulps`, and may be lost below f32's normal range.
Estimate mean_square(Sum squares, double ulps, double n, const SumRules& rules) {
  if (!std::isfinite(squares.value)) return exact(squares.value);
  squares.inherited =
      widened({}, ulps * rules.epsilon * squares.value + squares.count * rules.underflow);
  return shared_by_row(squares.total(rules)) / constant(n);
}

// Welford's step k rounds the running mean to nearest, and k/n of that reaches the result. In any
// order k times that mean is at most k |mean| + distance/2, so the steps total
// u (n |mean| + distance) / 4. Each level of a tree that merges such means adds 4 ulps.
//
// Those roundings really add up as a random walk, of which this allows three deviations, unless
// the steps are too small to register. Then the mean stalls, and misses the row's trend.
Estimate welford_mean(double mean, const Deviations& row, double n, const SumRules& rules) {
  const double size = std::abs(mean) + row.distance / n;
  const double merges = 4 * std::log2(2 * n) * rules.epsilon * size + formats::f32.min_subnormal();
  const double steps = n * rules.epsilon * size / 4;
  const double walk = std::sqrt(n) * rules.epsilon * size / 2;
  return {mean, merges + steps, merges + std::min(steps, walk + 4 * row.wander / n)};
}

// Two passes about a mean that is off by e give the variance plus e^2. Welford's terms each hold
// the running mean's error once for each factor, which adds 2 e mean|x - mean|.
//
// His terms are not zero even where x is the mean, so all n adds may err, each by no more than its
// term, (running / k)^2. Those below half an ulp of the total add up to running * sqrt(u * total),
// and the others lose at most as much again. In any order, running is under the distance.
Estimate variance(const Deviations& row, const Estimate& mean, const Estimate& welford, double n,
                  const SumRules& rules) {
  const Estimate plain = mean_square(row.squares, 3, n, rules);
  // A merge multiplies a squared gap by counts before it divides.
  if (n * row.squares.value > formats::f32.max()) return unjudged(plain.value);
  const double more_adds =
      std::min((n - row.squares.count) * rules.epsilon / 2 * plain.value,
               row.distance * std::sqrt(2 * rules.epsilon * row.squares.value) / n);
  const double lost = row.wander * std::sqrt(rules.epsilon * row.squares.value) / n +
                      std::sqrt(n) * rules.epsilon * plain.value;
  const double slope = 2 * row.distance / n;
  return {
      plain.value, plain.error + more_adds + mean.error * mean.error + slope * welford.error,
      plain.drift + std::min(more_adds, lost) + mean.drift * mean.drift + slope * welford.drift};
}

// No sound variance is negative. Holding and adding eps cost 1.5 ulps under the root, and the root
// and a division by it 5.5.
Estimate inverse_root(const Estimate& variance, double eps) {
  const double value = 1 / std::sqrt(variance.value + eps);
  if (overflows_f32(variance)) return unjudged(value);
  if (!std::isfinite(variance.value) || (variance.largest() == 0 && eps == 0)) return exact(value);
  if (variance.smallest() + eps < formats::f32.min_normal()) return unjudged(value);
  const auto reach = [&](double error) {
    const double highest = 1 / std::sqrt(std::max(variance.value - error, 0.0) + eps);
    const double lowest = 1 / std::sqrt(variance.value + error + eps);
    return std::max(highest - value, value - lowest) + 6.25 * f32_ulp * highest;
  };
  return {value, reach(variance.error), reach(variance.drift)};
}

}  // namespace

MeanAndVariance mean_and_variance(const RowChunks& x, const SumRules& rules) {
  const auto n = static_cast<double>(x.size);
  Sum sum;
  x.for_each([&](std::int64_t, auto values) { sum.add_all(values); });
  if (x.size == 0 || !std::isfinite(sum.value)) return {exact(NAN), exact(NAN)};

  const Deviations spread = deviations(x, sum.value / n);
  const Estimate welford = welford_mean(sum.value / n, spread, n, rules);
  const Estimate mean = either(shared_by_row(sum.total(rules)) / constant(n), welford);
  return {mean, variance(spread, mean, welford, n, rules)};
}

Moments row_moments(Norm norm, const RowChunks& x, double eps, const SumRules& rules) {
  if (norm == Norm::rms) {
    const auto n = static_cast<double>(x.size);
    return {exact(0), inverse_root(mean_square(deviations(x, 0).squares, 1, n, rules), eps)};
  }
  const auto [mean, variance] = mean_and_variance(x, rules);
  return {mean, inverse_root(variance, eps)};
}

}  // namespace halfcheck
