#pragma once

#include "diagnose/fit.hpp"
#include "ops/assess.hpp"

namespace halfcheck {

// Tries whether a kernel with a given fault would have written a wrong output, by putting that
// fault into the op's formula. Each answer is the evidence, in words.
class Reproduction {
 public:
  // `out` is the named output, of a float type. The problem and the contract must outlive it.
  Reproduction(const Problem& problem, const std::string& output, const Tensor& out,
               const Contract& contract);
  Reproduction(const Reproduction&) = delete;

  const std::vector<Sample>& samples() const { return samples_; }
  const FloatFormat& format() const { return format_; }

  // What a loop in steps of a power of two leaves out: its remainder, or one whole step.
  std::optional<std::string> lost_tail() const;
  // Sums kept in f16 or bf16, by one thread or by several.
  std::optional<std::string> narrow_sums() const;
  // An infinite sum that a root or a division hides.
  std::optional<std::string> overflowing_sums() const;
  std::optional<std::string> no_maximum() const;
  std::optional<std::string> narrow_operands() const;
  // One step of the formula rounded to 16 bits, or every step.
  std::optional<std::string> rounded_step() const;
  std::optional<std::string> misplaced_eps() const;
  std::optional<std::string> one_pass_variance() const;

  // Alone, these two prove nothing.
  bool errors_fit_one_pass_variance() const;
  // The narrow type whose sums usually err by this much or more.
  std::optional<DType> accumulator_that_fits() const;

 private:
  // Null if there is nothing to simulate.
  const Fit* fit() const;

  const Problem& problem_;
  const Contract& contract_;
  const FloatFormat& format_;
  Anatomy anatomy_;
  std::vector<Sample> samples_;
  mutable std::optional<Fit> fit_;
};

}  // namespace halfcheck
