#include "judge/element_rule.hpp"

namespace halfcheck {

double ElementRule::rounded(double value) const {
  if (discrete_) return round_to(value, discrete_->dtype());
  return round_to(value, format_, exact_.value_or(RoundingRule{}));
}

bool ElementRule::judges(const Estimate& expected) const {
  if (discrete_) return discrete_->judges(expected);
  return !expected.is_unjudged() && (format_.has_nan() || !std::isnan(expected.value));
}

double ElementRule::rounded_or_infinite(double value) const {
  const double result = round_to(value, format_);
  return std::isnan(result) && !std::isnan(value) ? std::copysign(infinity, value) : result;
}

double ElementRule::tolerated_distance(double value) const {
  double distance = tolerance_.max_ulp ? *tolerance_.max_ulp * format_.ulp(value) : infinity;
  if (tolerance_.rtol || tolerance_.atol) {
    distance = std::min(
        distance, tolerance_.atol.value_or(0) + tolerance_.rtol.value_or(0) * std::abs(value));
  }
  return distance;
}

ElementRule::Interval ElementRule::allowed(const Estimate& expected) const {
  if (discrete_) {
    const auto [lowest, highest] = discrete_->allowed(expected);
    return {lowest, highest};
  }
  const double value = expected.value;
  if (tolerance_.is_given() && std::isfinite(value)) {
    const double distance = tolerated_distance(value);
    return {value - distance, value + distance};
  }
  if (exact_ && expected.error == 0) return {rounded(value), rounded(value)};
  if (!std::isfinite(value)) return {value, value};
  // One f64 step outward admits either neighbour at an exact tie.
  return {rounded_or_infinite(std::nextafter(value - expected.error, -infinity)),
          rounded_or_infinite(std::nextafter(value + expected.error, infinity))};
}

bool ElementRule::accepts(const Estimate& expected, double got) const {
  if (discrete_) return discrete_->accepts(expected, got);
  const double best = rounded(expected.value);
  if (std::isnan(best) && std::isnan(got)) return true;
  // fp4 and fp6 can only saturate.
  if (std::isinf(expected.value) && got == best) return true;
  if (may_flush_ && got == 0 && expected.smallest() < format_.min_normal()) return true;
  if (exact_ && expected.error == 0 && !tolerance_.is_given()) {
    return got == best && std::signbit(got) == std::signbit(best);
  }
  const auto [lowest, highest] = allowed(expected);
  if (lowest <= got && got <= highest) return true;

  const double top = rounded_or_infinite(highest);
  const double bottom = rounded_or_infinite(lowest);
  if (std::isinf(got)) return got == top || got == bottom;
  if (format_.bits() > 8) return false;
  // In fp8, overflow may saturate or give the format's overflow value.
  if (std::isnan(got)) return !format_.has_infinity() && (std::isinf(top) || std::isinf(bottom));
  return (got == format_.max() && top == infinity) ||
         (got == -format_.max() && bottom == -infinity);
}

Errors ElementRule::errors(const Estimate& expected, double got) const {
  if (discrete_) return discrete_->errors(expected, got);
  const double value = expected.value;
  const bool saturates = std::abs(got) == format_.max() &&
                         std::abs(value) >= format_.max() + format_.ulp(format_.max()) / 2;
  if (!std::isfinite(value) || !std::isfinite(got) || saturates) {
    return accepts(expected, got) ? Errors{} : Errors{infinity, infinity, infinity};
  }
  if (got == value || (may_flush_ && got == 0 && std::abs(value) < format_.min_normal())) return {};
  // A result that is far too small would otherwise be measured in its own tiny steps.
  const double reach = std::max(rounding_reach(value, got, format_), format_.ulp(value) / 4);
  const double bound = tolerance_.is_given() ? tolerated_distance(value) : expected.error + reach;
  return finite_errors(value, got, bound, format_);
}

}  // namespace halfcheck
