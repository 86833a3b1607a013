#include "judge/symptoms.hpp"

#include <numeric>

#include "support/text.hpp"

namespace halfcheck {
namespace {

Symptom discrete_symptom(const Estimate& expected, double got, const DiscreteRule& rule) {
  if (std::isnan(expected.value)) return Symptom::special_lost;
  if (std::isnan(got)) return Symptom::overflowed;
  if (rule.is_wrapped(expected, got)) return Symptom::wrapped;
  if (rule.is_truncation(expected, got)) return Symptom::truncated;
  return rule.errors(expected, got).max_ulp < 0.501 ? Symptom::misrounded : Symptom::other;
}

}  // namespace

Symptom symptom_at(const Tensor& got, std::int64_t index, const Estimate& expected,
                   const ElementRule& rule) {
  const DType dtype = got.dtype();
  const bool is_narrow = dtype == DType::e8m0 || (is_integer(dtype) && width_of(dtype) == 8);
  if (got.is_poison(index) && !is_narrow) return Symptom::unwritten;
  const Symptom symptom = symptom_of(expected, got.at(index), rule);
  // Packing keeps only the low half of a 4-bit type's poison.
  const bool has_bits_of_poison =
      got.is_poison(index) ||
      (width_of(dtype) == 4 && got.bits(index) == Tensor::poisoned({dtype, {}}).bits(0) % 16);
  const bool is_unexplained = symptom == Symptom::other || symptom == Symptom::overflowed;
  return has_bits_of_poison && is_unexplained ? Symptom::like_poison : symptom;
}

Symptom symptom_of(const Estimate& expected, double got, const ElementRule& rule) {
  if (rule.discrete()) return discrete_symptom(expected, got, *rule.discrete());
  const FloatFormat& format = rule.format();
  const double best = rule.rounded(expected.value);
  if (!std::isfinite(expected.value)) return Symptom::special_lost;
  if (!std::isfinite(got)) return Symptom::overflowed;
  if (got == best)
    return std::signbit(got) == std::signbit(best) ? Symptom::nearest : Symptom::zero_sign;
  if (got == 0 && std::abs(expected.value) < format.min_normal()) return Symptom::flushed;

  const auto truncated = [&](double x) { return round_to(x, format, {Rounding::toward_zero}); };
  const double magnitude = std::signbit(got) == std::signbit(best) ? std::abs(got) : -1;
  if (truncated(expected.smallest()) <= magnitude && magnitude <= std::abs(expected.value)) {
    return Symptom::truncated;
  }
  const bool is_near_tie = std::abs(got - expected.value) < 0.501 * format.ulp(expected.value);
  return is_near_tie ? Symptom::misrounded : Symptom::other;
}

void Symptoms::include(const Symptoms& other) {
  for (std::size_t i = 0; i < counts_.size(); ++i) counts_.at(i) += other.counts_.at(i);
}

// A cause is named only if it explains every wrong element.
Finding Symptoms::appearance() const {
  using enum Symptom;
  const std::int64_t all = std::reduce(counts_.begin(), counts_.end());
  const std::int64_t poisoned =
      count(unwritten) + (2 * count(like_poison) > all ? count(like_poison) : 0);
  if (poisoned > 0) {
    return {Cause::unwritten, counted(poisoned, "element") + " kept the poison value"};
  }
  if (count(flushed) == all)
    return {Cause::flush_to_zero, "each is zero in place of a subnormal value"};
  if (count(truncated) > 0 && count(truncated) + count(flushed) == all) {
    return {Cause::truncation, "each is the right value rounded toward zero"};
  }
  if (4 * count(misrounded) > count(truncated) &&
      count(misrounded) + count(truncated) + count(flushed) == all) {
    return {Cause::wrong_rounding, "each is the wrong one of the two nearest values"};
  }
  if (count(overflowed) == all)
    return {Cause::overflow, "each is NaN or infinite, though the answer fits"};
  if (count(wrapped) == all) return {Cause::overflow, "each has wrapped, where it should saturate"};
  if (count(special_lost) + count(zero_sign) == all) {
    return {Cause::special_value, "each should be NaN, infinite or a zero of the other sign"};
  }
  return {Cause::unknown, ""};
}

}  // namespace halfcheck
