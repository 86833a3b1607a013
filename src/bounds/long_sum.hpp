#pragma once

#include "bounds/addends.hpp"

// A tighter bound for long sums.
//
// Each add errs by under u |s|, where u is the accumulator's epsilon and s the partial sum. The
// worst case takes every s to be M = sum|terms|, which only an order that gathers the terms of one
// sign comes near. A kernel picks its order without looking at the values, so this bound takes the
// largest W = sum|s| among the orders that kernels have:
//
//   runs         consecutive terms from either end: serial, split-K, pairwise, scans;
//   interleaved  lanes that take turns, a term or a block of terms at a time;
//   shuffled     as atomic adds arrive. Then s is a Brownian bridge from 0 to the total S, and
//                W < n (|S| / 2 + 2.4 sqrt(sum t^2)), but for a chance of exp(-6 * 2.4^2) = 10^-15.
//
// The bound is u (W + 32 M). The second part covers rounded products, the adds that join lanes, and
// tensor cores, which align a block of up to 32 terms to the largest.
namespace halfcheck {

// An error that the tighter bound always allows, found without the terms. Drift is half an ulp for
// each add, and a Gaussian passes 8 deviations with a chance of 10^-15.
inline double surely_allowed(double error, double drift, double noise) {
  const double plausible = 2 * drift + 8 * noise;
  return plausible < error ? plausible : error;
}

inline double surely_allowed(const Estimate& x) {
  return surely_allowed(x.error, x.drift, x.noise);
}

class LongSum {
 public:
  LongSum(Addends addends, const Contract& contract);

  std::int64_t size() const { return std::ssize(addends_.values); }

  // The element's estimate with the tighter bound.
  Estimate tightened(const Estimate& expected) const;
  // Whether that bound reaches so far. It skips the orders that cannot change the answer.
  bool allows(const Estimate& expected, double distance) const;

  // Drift and noise suppose a serial or a shuffled order. Where the terms have a period that makes
  // another order far worse, this is how many times they must be widened; otherwise it is 1.
  double widening_for_order() const;

 private:
  double error_beside_adds(const Estimate& expected) const;
  double largest_walk(std::optional<double> wanted = std::nullopt) const;

  Addends addends_;
  double epsilon_;
  Sum sum_;
  Estimate total_;
  double shuffled_walk_;
};

}  // namespace halfcheck
