#pragma once

#include <numbers>
#include <span>

#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"

namespace halfcheck {

// Whether adds may be atomic. A GPU's f32 atomic add flushes subnormal values.
enum class Adds : std::uint8_t { ordinary, maybe_atomic };

// The arithmetic that a contract allows a sum.
struct SumRules {
  explicit SumRules(const Contract& contract, Adds kind_of_adds = Adds::ordinary);

  // The same for one kind of term, as plain numbers that a vectorised loop can hold.
  struct Resolved {
    double epsilon;
    double largest;
    double min_normal;
    double underflow;
    double narrowing;    // Of each product, relative to it.
    double exact_terms;  // 1 if the first term enters the sum unrounded, else 0.
    double is_narrow;
    double errors_are_random;
  };
  // `factors` is the format of the inputs, if any term is a product.
  Resolved resolve(const FloatFormat* factors) const;

  double epsilon;
  double largest;
  double min_normal;
  double underflow;  // The most that one product or term can lose below the normal range.
  FloatFormat operands;
  bool inputs_fit_operands;
  bool flushes_terms;
  bool is_narrow;
  bool errors_are_random;
};

// The largest power of two that divides a positive x.
inline double lowest_bit(double x) {
  const auto bits = std::bit_cast<std::uint64_t>(x);
  return bits << 12 == 0 ? x : x - std::bit_cast<double>(bits & (bits - 1));
}

// The exact sum of terms, and what the error of adding them in any order depends on. Code that
// finds these facts in bulk may set them itself; each may be replaced by a bound on its safe side.
struct Sum {
  double value = 0;
  double magnitude = 0;       // sum|terms|
  double quantum = infinity;  // The largest power of two that divides every term.
  double count = 0;           // Adding zero is exact, so zeros are not counted.
  double squares = 0;         // sum(terms^2)
  double travel = 0;          // sum|running total|, over the counted terms in their order.
  Estimate inherited;         // The errors of computed terms. Its value is unused.
  const FloatFormat* factors = nullptr;  // The format of the inputs, if any term is a product.
  bool masked = false;                   // A NaN or infinity met a zero factor.

  void add(double term) { add_aligned(term, std::abs(term)); }

  // A product of two inputs in `format`, which must outlive the sum.
  void add_product(double a, double b, const FloatFormat& format) {
    if (a == 0 || b == 0) {
      masked |= !std::isfinite(a + b);
      return;
    }
    factors = &format;
    add_aligned(a * b, aligned(a, format) * aligned(b, format));
  }

  // A term that was itself computed.
  void add(const Estimate& term) {
    inherited.error += term.error;
    inherited.drift += term.drift;
    if (term.noise != 0)
      inherited.noise = std::sqrt(inherited.noise * inherited.noise + term.noise * term.noise);
    add(term.value);
  }

  // An input times a computed weight, which masks the input where it is zero.
  void add_scaled(double input, const Estimate& weight, const FloatFormat& format) {
    if (weight.error > 0) return add(exact(input) * weight);
    if (weight.value == 1) return add(input);
    add_product(input, weight.value, format);
  }

  // As add() and add_product() for each element, and several times faster.
  void add_all(std::span<const double> terms);
  void add_products(std::span<const double> a, std::span<const double> b,
                    const FloatFormat& format);

  Estimate total(const SumRules& rules) const { return total(rules.resolve(factors)); }
  Estimate total(const SumRules::Resolved& rules) const;

  // Tensor cores align a subnormal factor as if it were the smallest normal value.
  static double aligned(double factor, const FloatFormat& format) {
    return std::max(std::abs(factor), format.min_normal());
  }

 private:
  void add_aligned(double term, double aligned_magnitude) {
    if (term == 0) return;
    value += term;
    magnitude += aligned_magnitude;
    quantum = std::min(quantum, lowest_bit(std::abs(term)));
    count += 1;
    squares += term * term;
    travel += std::abs(value);
  }
};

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
//
// It has no branches, so that loops over many sums vectorise.
inline Estimate Sum::total(const SumRules::Resolved& rules) const {
  const double narrowing = rules.narrowing * magnitude;
  const double fixed = narrowing + (quantum < rules.min_normal ? count * rules.underflow : 0);
  const double roundings = std::max(count - rules.exact_terms, 0.0);
  const double most = magnitude + inherited.error;

  const double forward = travel / std::max(count, 1.0);
  const double running = std::max(forward, std::abs(value) - forward);
  const double spread = std::sqrt(squares);
  const double walk = std::sqrt(roundings) * (running + spread);
  double error = inherited.error + fixed + roundings * rules.epsilon * most;
  double drift = inherited.drift + fixed + roundings * rules.epsilon / 2 * running;
  const double noise =
      inherited.noise +
      rules.epsilon * (roundings * spread * (std::numbers::inv_sqrt3 / 4) + walk / 2);
  // A hypothesis has a random walk of the n roundings, and the stall of terms with one sign.
  const double stall = 2 * std::abs(value) > magnitude ? roundings / 2 * running : 0;
  const double usual = inherited.error + fixed + rules.epsilon * (walk + stall);
  error = rules.errors_are_random > 0 ? usual : error;
  drift = rules.errors_are_random > 0 ? usual : drift;

  double inexact = most * rules.epsilon < quantum ? inherited.error + narrowing : 1;
  inexact = quantum < rules.min_normal ? 1 : inexact;
  inexact = std::abs(value) < infinity ? inexact : 0;
  // A sum of one sign that overflows stays infinite, unless its accumulator is narrower than f32.
  const double comes_back = rules.is_narrow + (magnitude - std::abs(value));
  double excused = (most + std::abs(value)) / 2 > rules.largest ? comes_back : 0;
  excused = std::abs(value) < infinity ? excused : 0;
  excused =
      std::abs(value) <= infinity ? excused + (masked ? 1 : 0) : excused;  // Unless it is NaN.
  excused = inherited.error == infinity ? 1 : excused;
  const auto settled = [&](double bound) {
    return excused > 0 ? infinity : inexact > 0 ? bound : 0;
  };
  return {value, settled(error), settled(drift), excused > 0 ? 0 : settled(noise)};
}

}  // namespace halfcheck
