#include "bounds/sum.hpp"

namespace halfcheck {

SumRules::SumRules(const Contract& contract, Adds kind_of_adds)
    : operands(contract.operand_format()), inputs_fit_operands(contract.inputs_fit_operands) {
  const FloatFormat accumulator = contract.accumulator_format();
  epsilon = accumulator.epsilon();
  largest = accumulator.max();
  min_normal = accumulator.min_normal();
  errors_are_random = contract.errors_are_random;
  is_narrow = accumulator != formats::f32;
  flushes_terms = kind_of_adds == Adds::maybe_atomic || contract.flush_to_zero || is_narrow;
  const bool keeps_subnormals = accumulator == formats::f16 && !contract.flush_to_zero;
  underflow = keeps_subnormals ? accumulator.min_subnormal() : min_normal;
}

SumRules::Resolved SumRules::resolve(const FloatFormat* factors) const {
  const bool has_products = factors != nullptr;
  // Each of a product's two factors may be truncated to the narrower format.
  const bool narrows =
      has_products && !inputs_fit_operands && factors->fraction_bits > operands.fraction_bits;
  return {epsilon,
          largest,
          min_normal,
          has_products || flushes_terms ? underflow : 0,
          narrows ? 2 * operands.epsilon() : 0,
          has_products || is_narrow ? 0.0 : 1.0,
          is_narrow ? 1.0 : 0.0,
          errors_are_random ? 1.0 : 0.0};
}

}  // namespace halfcheck
