#pragma once

#include <span>

#include "judge/contract.hpp"
#include "judge/estimate.hpp"

namespace halfcheck {

// Whether adds may be atomic. A GPU's f32 atomic add flushes subnormal values.
enum class Adds : std::uint8_t { ordinary, maybe_atomic };

// The arithmetic that a contract allows a sum.
struct SumRules {
  explicit SumRules(const Contract& contract, Adds kind_of_adds = Adds::ordinary);

  double epsilon;
  double largest;
  double min_normal;
  double underflow;  // The most that one product or term can lose below the normal range.
  FloatFormat operands;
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

  Estimate total(const SumRules& rules) const;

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

}  // namespace halfcheck
