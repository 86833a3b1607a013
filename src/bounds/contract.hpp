#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/dtype.hpp"
#include "support/value.hpp"

namespace halfcheck {

// Plain limits that replace the derived bound. Each one that is given must hold.
struct Tolerance {
  std::optional<double> max_ulp;
  std::optional<double> rtol;
  std::optional<double> atol;

  bool is_given() const { return max_ulp || rtol || atol; }
  friend bool operator==(const Tolerance&, const Tolerance&) = default;
};

// What a kernel is allowed to do. By default: f32 in any order, then one rounding to nearest.
struct Contract {
  static constexpr int fp8_mma_fraction_bits = 13;

  Tolerance tolerance;
  DType accumulator = DType::f32;  // Of sums and their products.
  DType operands = DType::f32;     // What the factors of a product may be narrowed to.
  bool tf32 = false;               // As `operands`, for the format that is no dtype.
  bool fp8_mma = false;            // Sums keep 13 fraction bits, as Ada's and Hopper's do for fp8.
  bool tanh_approx = false;
  bool flush_to_zero = false;  // Subnormal inputs and results may be zero.
  // For testing a hypothesis, never for a verdict: sums err as rounding to nearest usually does.
  bool errors_are_random = false;
  // A fact about one problem, never declared: narrowing to the operands' format changes no input.
  bool inputs_fit_operands = false;

  FloatFormat accumulator_format() const;
  FloatFormat operand_format() const;

  // Sets one of the choices above by its name. Throws InputError.
  void declare(std::string_view name, const Value& value);
  // Adds the choices that `other` makes, and takes its tolerance if it has one.
  void include(const Contract& other);
  // The choices that differ from the default, as --contract spells them.
  std::vector<std::string> declarations() const;
  std::string describe() const;

  friend bool operator==(const Contract&, const Contract&) = default;
};

}  // namespace halfcheck
