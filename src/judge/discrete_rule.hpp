#pragma once

#include <utility>

#include "bounds/expectation.hpp"
#include "judge/judgement.hpp"

namespace halfcheck {

// Decides one output element of an integer type, bool or e8m0. An exact reference has one right
// answer, ties included, and no tolerance changes that. One ULP is the gap between two codes.
class DiscreteRule {
 public:
  explicit DiscreteRule(DType dtype) : dtype_(dtype) {}

  DType dtype() const { return dtype_; }
  // No language defines the integer that NaN becomes.
  bool judges(const Estimate& expected) const;
  // What the two ends of the reference's interval round to. Past e8m0's range, that is infinity.
  std::pair<double, double> allowed(const Estimate& expected) const;
  bool accepts(const Estimate& expected, double got) const;
  Errors errors(const Estimate& expected, double got) const;

  // Whether `got` is a value in the reference's interval, rounded toward zero.
  bool is_truncation(const Estimate& expected, double got) const;
  // Whether `got` is what is left of a value past an integer type's range, once it has wrapped.
  bool is_wrapped(const Estimate& expected, double got) const;

  // As the function in screen.hpp.
  bool screen(const Batch& batch, const BatchValues& gots, Errors& errors, Histogram& histogram,
              BatchValues& ulps) const;

  // Statistics measure floats. This moves integers away from zero, into a binade of float_format()
  // whose ULP is 1, and takes the error from those that do not fit, which leaves them out.
  void move_into_binade(Batch& batch, BatchValues& gots) const;
  FloatFormat float_format() const;

 private:
  // Where x lies among the codes, counted in codes.
  double position(double x) const;

  DType dtype_;
};

}  // namespace halfcheck
