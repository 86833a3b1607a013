#include "judge/discrete_rule.hpp"

#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// Returns how many elements are within `reach` of their reference, or equal to it.
HALFCHECK_VECTORISED
int measure_plain(const Batch& batch, const BatchValues& gots, double reach, double largest,
                  Errors& errors, BatchValues& ulps) {
  const int size = batch.size;
  int count = 0;
  double ulp = 0;
  double relative = 0;
  double over_bound = 0;
#pragma omp simd reduction(+ : count) reduction(max : ulp, relative, over_bound)
  for (int i = 0; i < size; ++i) {
    const double distance = std::abs(gots[i] - batch.value[i]);
    const bool is_plain = distance <= reach && gots[i] <= largest && batch.error[i] < infinity;
    ulps[i] = is_plain ? distance : -1;
    count += is_plain ? 1 : 0;
    ulp = std::max(ulp, ulps[i]);
    relative = std::max(relative, ulps[i] / std::max(1.0, std::abs(batch.value[i])));
    over_bound = std::max(over_bound, ulps[i] / (batch.error[i] + 0.5));
  }
  errors.include({ulp, relative, over_bound});
  return count;
}

}  // namespace

bool DiscreteRule::judges(const Estimate& expected) const {
  return !expected.is_unjudged() && !(is_integer(dtype_) && std::isnan(expected.value));
}

std::pair<double, double> DiscreteRule::allowed(const Estimate& expected) const {
  const auto rounded = [&](double x) {
    const double result = round_to(x, dtype_);
    return std::isnan(result) && !std::isnan(x) ? infinity : result;
  };
  if (expected.error == 0 || !std::isfinite(expected.value))
    return {rounded(expected.value), rounded(expected.value)};
  if (dtype_ == DType::boolean) return {rounded(expected.smallest()), 1};
  const bool has_sign = dtype_ != DType::e8m0;
  const double low = has_sign ? expected.value - expected.error : expected.smallest();
  const double high = has_sign ? expected.value + expected.error : expected.largest();
  // One f64 step outward admits either neighbour at an exact tie.
  return {rounded(std::nextafter(low, -infinity)), rounded(std::nextafter(high, infinity))};
}

bool DiscreteRule::accepts(const Estimate& expected, double got) const {
  const auto [lowest, highest] = allowed(expected);
  if (std::isnan(highest)) return std::isnan(got);
  // As in fp8, overflow may saturate or give NaN.
  if (highest == infinity && (std::isnan(got) || got == largest_value(dtype_))) return true;
  return lowest <= got && got <= highest;
}

double DiscreteRule::position(double x) const {
  if (dtype_ == DType::boolean) return round_to(x, dtype_);
  const double lowest = lowest_value(dtype_);
  if (dtype_ != DType::e8m0) return std::clamp(x, lowest, largest_value(dtype_));
  int exponent = 0;
  const double fraction =
      std::frexp(std::clamp(std::abs(x), lowest, largest_value(dtype_)), &exponent);
  return exponent + 2 * fraction;
}

Errors DiscreteRule::errors(const Estimate& expected, double got) const {
  const double value = expected.value;
  if (std::isnan(value) || std::isnan(got))
    return accepts(expected, got) ? Errors{} : Errors{infinity, infinity, infinity};
  const bool is_scale = dtype_ == DType::e8m0;
  const double wanted = position(value);
  const double ulps = std::abs((is_scale ? position(got) : got) - wanted);
  const double slack = std::max(std::abs(position(value + expected.error) - wanted),
                                std::abs(position(value - expected.error) - wanted));
  const double scale =
      std::clamp(std::abs(value), lowest_value(DType::e8m0), largest_value(DType::e8m0));
  return {ulps, is_scale ? std::abs(got - scale) / scale : ulps / std::max(std::abs(wanted), 1.0),
          ulps / (slack + 0.5)};
}

bool DiscreteRule::is_truncation(const Estimate& expected, double got) const {
  if (dtype_ == DType::boolean || got * expected.value < 0) return false;
  const double below = dtype_ == DType::e8m0 ? expected.smallest() / 2 : expected.smallest() - 1;
  return below < std::abs(got) && std::abs(got) < std::abs(expected.value);
}

bool DiscreteRule::is_wrapped(const Estimate& expected, double got) const {
  if (!is_integer(dtype_) || position(expected.value) == expected.value) return false;
  const double period = power_of_two(width_of(dtype_));
  return std::abs(expected.value - got) > period / 2 &&
         std::abs(std::remainder(expected.value - got, period)) <= expected.error + 0.5;
}

bool DiscreteRule::screen(const Batch& batch, const BatchValues& gots, Errors& errors,
                          Histogram& histogram, BatchValues& ulps) const {
  const double reach = is_integer(dtype_) ? std::nextafter(0.5, 0.0) : 0;
  const int plain = measure_plain(batch, gots, reach, largest_value(dtype_), errors, ulps);
  histogram.counts.front() += plain;
  return plain < batch.size;
}

FloatFormat DiscreteRule::float_format() const {
  FloatFormat format = formats::f32;
  // Statistics tell references apart by their leading bits, so the binade is no wider than needed.
  // It stays narrower than f32, where the last add itself may truncate.
  format.fraction_bits = std::min(width_of(dtype_) + 2, format.fraction_bits - 1);
  return format;
}

void DiscreteRule::move_into_binade(Batch& batch, BatchValues& gots) const {
  const double binade = power_of_two(float_format().fraction_bits);
  const double lowest = std::max(lowest_value(dtype_), -binade / 4);
  const double highest = std::min(largest_value(dtype_), binade / 4);
  for (int i = 0; i < batch.size; ++i) {
    if (!(lowest < batch.value[i] && batch.value[i] < highest)) batch.error[i] = 0;
    const double shift = std::copysign(1.5 * binade, batch.value[i]);
    batch.value[i] += shift;
    gots[i] += shift;
  }
}

}  // namespace halfcheck
