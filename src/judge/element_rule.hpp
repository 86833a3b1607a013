#pragma once

#include <optional>

#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"
#include "judge/discrete_rule.hpp"
#include "judge/judgement.hpp"

namespace halfcheck {

// Decides one output element of a float format, and hands any other to its DiscreteRule.
class ElementRule {
 public:
  struct Interval {
    double lowest;
    double highest;
  };

  ElementRule(const FloatFormat& format, const Contract& contract,
              std::optional<RoundingRule> exact)
      : format_(format),
        tolerance_(contract.tolerance),
        exact_(exact),
        may_flush_(contract.flush_to_zero) {}

  explicit ElementRule(const DiscreteRule& discrete)
      : format_(discrete.float_format()), discrete_(discrete) {}

  const FloatFormat& format() const { return format_; }
  const std::optional<DiscreteRule>& discrete() const { return discrete_; }
  // Whether a float is held to its bound, and not to a user's tolerance.
  bool is_plain_bound() const { return !discrete_ && !tolerance_.is_given(); }
  const Tolerance& tolerance() const { return tolerance_; }

  // The best answer that the format holds.
  double rounded(double value) const;
  bool judges(const Estimate& expected) const;
  Interval allowed(const Estimate& expected) const;
  bool accepts(const Estimate& expected, double got) const;
  Errors errors(const Estimate& expected, double got) const;

  // Results of up to this size may be stored as zero.
  double zero_reach() const {
    return may_flush_ ? format_.min_normal() : format_.min_subnormal() / 2;
  }

  // For finite values. Relative error is measured against at least the smallest normal value, or
  // every result that rightly underflows would score 1.
  static Errors finite_errors(double value, double got, double bound, const FloatFormat& format) {
    const double distance = std::abs(got - value);
    return {distance * format.per_ulp(value),
            distance / std::max(std::abs(value), format.min_normal()), distance / bound};
  }

 private:
  double tolerated_distance(double value) const;
  double rounded_or_infinite(double value) const;

  FloatFormat format_;
  Tolerance tolerance_;
  std::optional<RoundingRule> exact_;
  bool may_flush_ = false;
  std::optional<DiscreteRule> discrete_;
};

}  // namespace halfcheck
