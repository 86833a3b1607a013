#pragma once

#include "judge/estimate.hpp"

namespace halfcheck {

// Whether adds may be atomic. A GPU's f32 atomic add flushes subnormal values.
enum class Adds : std::uint8_t { ordinary, maybe_atomic };

// The exact sum of terms, and the error of adding them in f32 in any order.
class Sum {
 public:
  void add(double term) { add_aligned(term, std::abs(term)); }

  // A product of two inputs in `format`.
  void add_product(double a, double b, const FloatFormat& format) {
    if (a == 0 || b == 0) {
      masked_ |= !std::isfinite(a + b);
      return;
    }
    has_products_ = true;
    // Tensor cores align a subnormal factor as if it were the smallest normal.
    const double floor = format.min_normal();
    add_aligned(a * b, std::max(std::abs(a), floor) * std::max(std::abs(b), floor));
  }

  // A term that was itself computed.
  void add(const Estimate& term) {
    inherited_ += term.error;
    add(term.value);
  }

  // An input times a computed weight, which masks the input where it is zero.
  void add_scaled(double input, const Estimate& weight, const FloatFormat& format) {
    if (weight.error > 0) return add(exact(input) * weight);
    if (weight.value == 1) return add(input);
    add_product(input, weight.value, format);
  }

  Estimate total(Adds adds = Adds::ordinary) const;

 private:
  void add_aligned(double term, double aligned_magnitude) {
    if (term == 0) return;
    value_ += term;
    magnitude_ += aligned_magnitude;
    quantum_ = std::min(quantum_, lowest_bit(std::abs(term)));
    ++count_;
  }

  static double lowest_bit(double x) {
    const auto bits = std::bit_cast<std::uint64_t>(x);
    return bits << 12 == 0 ? x : x - std::bit_cast<double>(bits & (bits - 1));
  }

  double value_ = 0;
  double magnitude_ = 0;
  double quantum_ = infinity;  // The largest power of two that divides every term.
  double inherited_ = 0;
  std::int64_t count_ = 0;  // Adding zero is exact, so zeros are not counted.
  bool has_products_ = false;
  bool masked_ = false;  // A NaN or infinity met a zero factor.
};

}  // namespace halfcheck
