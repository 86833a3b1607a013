#include "diagnose/fit.hpp"

#include <algorithm>

namespace halfcheck {
namespace {

using formula::Fault;
using formula::Roundings;
using formula::Simulation;

// A few tenths of a second, for all the faults together.
constexpr std::int64_t simulation_budget = 1 << 26;
constexpr std::int64_t max_elements = 1 << 19;

bool is_finite(const Sample& sample) {
  return std::isfinite(sample.expected.value + sample.expected.error + sample.got);
}

}  // namespace

Fit::Fit(const Anatomy& anatomy, const Tensors& inputs, std::span<const Sample> samples,
         const FloatFormat& format)
    : anatomy_(anatomy), samples_(samples), rule_(format, {}, std::nullopt) {
  sound_.emplace_back(anatomy.graph, inputs, Roundings::skipped, simulation_budget);
  if (anatomy.has(formula::Kind::may_round) || anatomy.has(formula::Kind::attention))
    sound_.emplace_back(anatomy.graph, inputs, Roundings::made, simulation_budget);
  double largest = 0;
  for (std::int64_t i = 0; i < std::ssize(samples) && largest < infinity; ++i) {
    const auto& [expected, got] = samples[i];
    if (got == expected.value || expected.is_unjudged()) continue;
    const double miss = is_finite(samples[i])          ? squared_miss(expected.value, samples[i])
                        : rule_.accepts(expected, got) ? 0
                                                       : infinity;
    if (miss > largest) std::tie(largest, worst_) = std::pair(miss, i);
  }
}

// In units of the error that the element is allowed, so that small elements count as large ones do.
double Fit::squared_miss(double value, const Sample& sample) const {
  const FloatFormat& format = rule_.format();
  const double unit = format.ulp(sample.got) + sample.expected.error;
  const double gap = (round_to(value, format) - sample.got) / unit;
  return gap * gap;
}

// Calls visit(element, simulated value), from the worst element on and around the end, in ever
// longer runs until is_enough(elements). Returns false if a visit does, or the budget is spent.
template <class Visit, class IsEnough>
bool Fit::walk(const Simulation& simulation, Visit visit, IsEnough is_enough) const {
  const std::int64_t size = std::ssize(samples_);
  for (std::int64_t done = 0; done < std::min(size, max_elements) && !is_enough(done);) {
    const std::int64_t first = (worst_ + done) % size;
    const std::int64_t count =
        std::min({std::clamp<std::int64_t>(done, 1, 4096), size - first, size - done});
    const auto values = simulation.values(anatomy_.result, first, count);
    if (!values) return false;
    for (std::int64_t i = 0; i < count; ++i) {
      if (!visit(first + i, (*values)[i])) return false;
    }
    done += count;
  }
  return true;
}

// The reference may have a rule of its own for an element, as for a row that is all masked.
bool Fit::is_simulated_rightly(std::int64_t element) const {
  const auto values = sound_.front().values(anatomy_.result, element, 1);
  return !values || rule_.accepts(samples_[element].expected, rule_.rounded(values->front()));
}

std::optional<double> Fit::within_bounds(const Fault& fault) const {
  const Simulation faulty = sound_.front().with(fault);
  double remaining = 0;
  double gain = 0;
  const auto fits = [&](std::int64_t i, double value) {
    const auto& [expected, got] = samples_[i];
    if (expected.is_unjudged()) return true;
    const double growth = std::abs(value / expected.value);
    const double error =
        expected.error * (growth > 1 && growth < infinity ? growth : 1) + std::abs(value) * f32_ulp;
    if (!rule_.accepts({value, std::isfinite(value) ? error : 0}, got))
      return i != worst_ && !is_simulated_rightly(i);
    const double miss = squared_miss(value, samples_[i]);
    const double nearer = squared_miss(expected.value, samples_[i]) - 8 * miss;
    if (std::isfinite(nearer)) {
      remaining += miss;
      gain += nearer;
    } else if (!rule_.accepts(expected, got)) {
      gain = infinity;
    }
    return true;
  };
  const auto is_enough = [&](std::int64_t done) {
    return done >= fewest_telling && faulty.terms_added() > 1 << 19;
  };
  if (!walk(faulty, fits, is_enough) || !(gain > 0) || !is_simulated_rightly(worst_))
    return std::nullopt;
  return remaining;
}

// Enough elements for several sums at each site, and for some 65,000 terms.
const Fit::Window& Fit::window() const {
  if (window_) return *window_;
  Window& found = window_.emplace(Window{});
  const Simulation counting = sound_.front().with(formula::LostTerms{anatomy_.sums, 0});
  const auto trials = [&] {
    std::int64_t fewest = found.elements;
    for (const formula::SumSite& site : anatomy_.sums)
      fewest = std::min(fewest, counting.sums_made(site));
    return fewest;
  };
  const auto include = [&](std::int64_t i, double) {
    ++found.elements;
    if (is_finite(samples_[i]))
      found.squared_error += squared_miss(samples_[i].expected.value, samples_[i]);
    return true;
  };
  walk(counting, include, [&](std::int64_t done) {
    return counting.terms_added() + 4 * done >= (trials() < fewest_telling ? 1 << 22 : 1 << 16);
  });
  found.has_few_trials = trials() < fewest_telling;
  return found;
}

std::optional<double> Fit::remaining_error(const Simulation& faulty) const {
  if (is_finite(worst())) {
    const auto values = faulty.values(anatomy_.result, worst_, 1);
    if (!values || !(4 * squared_miss(values->front(), worst()) <
                     squared_miss(worst().expected.value, worst())))
      return std::nullopt;
  }
  // Among so many faults, one may come near a few sums by chance.
  const double allowed = window().squared_error * (window().has_few_trials ? 0x1p-10 : 0x1p-4);
  double remaining = 0;
  const auto fits = [&](std::int64_t i, double value) {
    if (is_finite(samples_[i])) remaining += squared_miss(value, samples_[i]);
    return remaining < allowed;
  };
  const auto is_enough = [&](std::int64_t done) { return done >= window().elements; };
  return allowed > 0 && walk(faulty, fits, is_enough) ? std::optional(remaining) : std::nullopt;
}

std::optional<double> Fit::same_errors(const Fault& fault) const {
  for (const Simulation& sound : sound_) {
    if (const std::optional<double> remaining = remaining_error(sound.with(fault)))
      return remaining;
  }
  return std::nullopt;
}

bool Fit::errors_as_large(const Fault& fault) const {
  const Simulation faulty = sound_.front().with(fault);
  double squared_error = 0;
  bool breaks_a_bound = false;
  const auto include = [&](std::int64_t i, double value) {
    const Estimate& expected = samples_[i].expected;
    if (!std::isfinite(expected.value + expected.error)) return true;
    const Sample simulated{expected, rule_.rounded(value)};
    breaks_a_bound = breaks_a_bound || !(std::abs(value - expected.value) <= expected.error);
    squared_error += is_finite(simulated) ? squared_miss(expected.value, simulated) : infinity;
    return true;
  };
  // The fault must show at the worst element, or just after it.
  const auto is_enough = [&](std::int64_t done) {
    return done >= 64 && (!breaks_a_bound || done >= window().elements);
  };
  return walk(faulty, include, is_enough) && breaks_a_bound && window().squared_error > 0 &&
         window().squared_error <= 16 * squared_error;
}

}  // namespace halfcheck
