#pragma once

#include <array>
#include <span>
#include <vector>

#include "ops/case.hpp"

// The f32 arithmetic that variants are built from. It shares no formula with the references.
namespace halfcheck {

using Floats = std::vector<float>;
using FloatSpan = std::span<const float>;

// Sums that share one operand and advance together, as a product's columns do.
using Lanes = std::array<float, 16>;
using LaneSpan = std::span<const Lanes>;

// Rows of `length` factors, as panels of that length with a row in each lane. Zeros fill the last.
std::vector<Lanes> interleaved(FloatSpan rows, std::int64_t length);

// What a value is rounded to on its way.
enum class Narrow : std::uint8_t {
  none,
  dtype,  // The case's own.
  half,   // The case's dtype if it has 16 bits, tf32 for f32, and f16 for fp8.
  f16,
  bf16,
  tf32,
  f16_range,  // Overflows as f16 does, and loses no precision.
};

enum class Order : std::uint8_t {
  serial,
  tree,
  strided,      // 32 lanes, then a tree.
  shuffled,     // As atomic adds arrive.
  truncating,   // Serial, toward zero: the least accurate that the contract allows.
  tensor_core,  // Ampere's: blocks of 8, aligned to 24 bits and truncated.
  kahan,
  naive_kahan,  // Faulty: its correction turns an infinity into NaN.
};

// What becomes of a sum's terms.
enum class Terms : std::uint8_t {
  all,
  tail_lost,  // Those after the last whole vector of 8.
  last_lost,
  first_doubled,
  tail_doubled,  // The last vector overlaps the one before.
  lost_past_65535,
  wrapped_at_65536,
  nan_skipped,
  // The last vector of 8 is filled with copies of one operand's last element, and zeros in the
  // other.
  terms_clamped,
  factors_clamped,
};

enum class Store : std::uint8_t {
  nearest,
  truncating,
  ties_away,
  twice,  // Through a format with two more bits.
  flushing,
  saturating,
  unsigned_zero,
  tail_unwritten,  // The elements after the last whole vector of 8.
  unwritten_past_65535,
  row_tails_unwritten,
  last_column_unwritten,
  rows_unwritten_past_264,
  rows_unwritten_past_65535,
  columns_unwritten_past_1024,
  columns_unwritten_past_65535,
};

// Which way the intrinsics err, each by as much as CUDA documents.
enum class Skew : std::uint8_t { none, outward, inward, mixed };

// The switches that all ops share. The defaults are a plain, sound kernel.
struct Arithmetic {
  Order order = Order::serial;
  std::int64_t block = 0;             // Terms in each partial sum; -k for k equal parts.
  Narrow accumulator = Narrow::none;  // After each add, but for the f32 adds of partial sums.
  Narrow partials = Narrow::none;     // Each finished partial sum.
  Narrow carry = Narrow::none;        // The total, after each partial sum has joined it.
  Narrow products = Narrow::none;
  Narrow operands = Narrow::none;  // As they are loaded.
  Narrow counts = Narrow::none;
  bool flushes_inputs = false;
  Terms terms = Terms::all;
  Skew skew = Skew::none;
  Store store = Store::nearest;
};

class Machine {
 public:
  Machine(const Arithmetic& math, const Problem& problem);

  // Empty for an optional input that the case leaves out.
  Floats load(std::string_view input) const;
  std::vector<std::int64_t> load_indices(std::string_view input) const;
  // One of the case's outputs, by default the main one, in its own type.
  Tensor store(std::string_view output, FloatSpan values) const;
  Tensor store(FloatSpan values) const { return store(problem_.op->main_output().name, values); }
  // The two steps of that, for one element.
  bool writes(std::int64_t index, const Tensor& out) const;
  std::uint32_t stored_bits(double value, const FloatFormat& format) const;

  float narrow(float x, Narrow to) const { return to == Narrow::none ? x : narrowed(x, to); }
  float count(std::int64_t n) const { return narrow(static_cast<float>(n), math_.counts); }
  float multiply(float a, float b) const { return narrow(a * b, math_.products); }

  float sum(FloatSpan terms) const { return dot(terms, FloatSpan()); }
  float dot(FloatSpan a, FloatSpan b) const;
  Lanes dot(FloatSpan a, LaneSpan b) const;

  // The reciprocal of a power of two is exact on any hardware.
  float divide(float a, float b) const {
    return off_by(a / b, std::bit_cast<std::uint64_t>(double{b}) << 12 == 0 ? 0 : 2);
  }
  // C and PTX both give exactly 1 at 0, however fast the function is.
  float exp(float x) const {
    return math_.skew == Skew::none || x == 0 ? std::exp(x) : fast_exp(x);
  }
  float exp2(float x) const;
  float log(float x) const;
  float sqrt(float x) const;
  float rsqrt(float x) const;
  float tanh(float x) const;
  float erf(float x) const;
  // Any other intrinsic: the true result rounded, and moved by `ulps` if the skew says so.
  float off_by(double result, int ulps) const {
    const auto rounded = static_cast<float>(result);
    return math_.skew == Skew::none ? rounded : moved(rounded, ulps);
  }

 private:
  float narrowed(float x, Narrow to) const;
  double stored_integer(double value) const;
  int direction(float result) const;
  float moved(float rounded, int ulps) const;
  float fast_exp(float x) const;
  template <class T>
  T with_terms_read(FloatSpan a, std::span<const T> b) const;
  template <class T>
  T in_blocks(FloatSpan a, std::span<const T> b) const;
  template <class T>
  T in_order(FloatSpan a, std::span<const T> b) const;

  Arithmetic math_;
  const Problem& problem_;
  const FloatFormat& format_;
};

}  // namespace halfcheck
