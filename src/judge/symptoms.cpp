#include "judge/symptoms.hpp"

#include <numeric>

#include "support/text.hpp"

namespace halfcheck {

Symptom symptom_of(const Estimate& expected, double got, const ElementRule& rule) {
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
  if (count(unwritten) > 0) {
    return {Cause::unwritten, counted(count(unwritten), "element") + " kept the poison value"};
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
  if (count(special_lost) + count(zero_sign) == all) {
    return {Cause::special_value, "each should be NaN, infinite or a zero of the other sign"};
  }
  return {Cause::unknown, ""};
}

}  // namespace halfcheck
