#pragma once

#include "judge/error_shape.hpp"
#include "ops/assess.hpp"

namespace halfcheck {

// Tries whether a kernel with a given fault would have written a wrong output. Each answer is the
// evidence, in words.
class Reproduction {
 public:
  // All three must outlive it.
  Reproduction(const Problem& problem, const Tensor& out, const Contract& contract);

  const std::vector<Sample>& samples() const { return samples_; }
  const FloatFormat& format() const { return format_of(out_.dtype()); }

  // What a loop in steps of a power of two leaves out: its remainder, or one whole step.
  std::optional<std::string> lost_tail() const;
  // Sums kept in f16 or bf16, by one thread or by several.
  std::optional<std::string> narrow_sums() const;
  // An infinite sum that a root or a division hides.
  std::optional<std::string> overflowing_sums() const;
  std::optional<std::string> narrow_operands() const;
  // The narrow type whose sums usually err by this much or more. Alone, that proves nothing.
  std::optional<DType> accumulator_that_fits() const;

 private:
  const Problem& problem_;
  const Tensor& out_;
  const Contract& contract_;
  std::vector<Sample> samples_;
};

}  // namespace halfcheck
