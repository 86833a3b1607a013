#include "judge/screen.hpp"

#include <utility>

#include "bounds/dispatch.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "judge/screen.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halfcheck::HWY_NAMESPACE {
namespace {

using namespace hwy::HWY_NAMESPACE;
using Doubles = Vec<ScalableTag<double>>;
constexpr ScalableTag<double> d;
constexpr ScalableTag<std::uint64_t> du;

// Elements in steps of the output format at their reference, and signed so that it is not negative.
struct Steps {
  Doubles per_ulp, wanted, got, distance, error;
};

struct Allowance {
  Doubles steps;
  Mask<ScalableTag<double>> is_met;
};

// The reference rounded to nearest even is always allowed, and comparing bits checks a zero's sign.
// Any other output is left in doubt if it is zero, or in another binade, where steps differ.
struct ByBound {
  double binade;

  Allowance operator()(const Steps& x) const {
    const Doubles allowed = x.error + Set(d, 0.5);
    const auto is_best = RebindMask(d, BitCast(du, Round(x.wanted)) == BitCast(du, x.got));
    const Doubles lowest = IfThenElse(x.wanted < Set(d, binade), Set(d, 1), Set(d, binade));
    const auto is_alongside = And(x.got >= lowest, x.got <= Set(d, 2 * binade));
    return {allowed, Or(is_best, And(is_alongside, x.distance < allowed))};
  }
};

// A flushed output and a tie that went to the odd side are left in doubt, as they are counted.
struct ByTolerance {
  double max_ulp, rtol, atol;

  Allowance operator()(const Steps& x) const {
    const Doubles limit = Min(Set(d, max_ulp), Set(d, atol) * x.per_ulp + Set(d, rtol) * x.wanted);
    // This lets a distance of 0 meet a limit of 0.
    const Doubles allowed = Max(limit, Set(d, std::numeric_limits<double>::min()));
    const auto is_plain =
        Or(Round(x.wanted) == x.got, And(x.got != Zero(d), x.distance != Set(d, 0.5)));
    return {allowed, And(is_plain, x.distance < allowed)};
  }
};

// Returns how many elements are sure.
template <class Rule>
std::int64_t measure(const Batch& batch, const BatchValues& gots, const FloatFormat& format,
                     const Rule rule, Errors& errors, BatchValues& ulps) {
  const Doubles largest = Set(d, format.max());
  const Doubles min_normal = Set(d, format.min_normal());
  const Doubles binade = Set(d, 1 / format.epsilon());
  const auto exponent_of_two = Set(du, (0x7FEULL + format.fraction_bits) << 52);
  Doubles ulp = Zero(d);
  Doubles relative = Zero(d);
  Doubles over_bound = Zero(d);
  std::int64_t sure_count = 0;
  const std::size_t size = batch.size;
  for (std::size_t i = 0; i < size; i += Lanes(d)) {
    const Doubles value = LoadU(d, batch.value.data() + i);
    const Doubles error = LoadU(d, batch.error.data() + i);
    const Doubles got = LoadU(d, gots.data() + i);
    const auto exponent = And(BitCast(du, Max(Abs(value), min_normal)), Set(du, 0x7FFULL << 52));
    Steps x{BitCast(d, exponent_of_two - exponent)};
    x.wanted = Abs(value) * x.per_ulp;
    x.got = got * CopySignToAbs(x.per_ulp, value);
    x.distance = Abs(x.got - x.wanted);
    x.error = error * x.per_ulp;
    const Allowance allowed = rule(x);
    auto is_sure = And(allowed.is_met, And(Abs(got) < largest, error < Set(d, infinity)));
    if (size - i < Lanes(d)) is_sure = And(is_sure, FirstN(d, size - i));

    StoreU(IfThenElse(is_sure, x.distance, Set(d, -1)), d, ulps.data() + i);
    sure_count += CountTrue(d, is_sure);
    ulp = Max(ulp, IfThenElseZero(is_sure, x.distance));
    relative = Max(relative, IfThenElseZero(is_sure, x.distance / Max(x.wanted, binade)));
    over_bound = Max(over_bound, IfThenElseZero(is_sure, x.distance / allowed.steps));
  }
  errors = {GetLane(MaxOfLanes(d, ulp)), GetLane(MaxOfLanes(d, relative)),
            GetLane(MaxOfLanes(d, over_bound))};
  return sure_count;
}

std::int64_t count_above(const BatchValues& ulps, std::size_t size, double limit) {
  std::int64_t count = 0;
  for (std::size_t i = 0; i < size; i += Lanes(d))
    count += CountTrue(d, LoadU(d, ulps.data() + i) > Set(d, limit));
  return count;
}

bool screen_batch(const Batch& batch, const BatchValues& gots, const ElementRule& rule,
                  Errors& errors, Histogram& histogram, BatchValues& ulps) {
  const FloatFormat& format = rule.format();
  const auto& [max_ulp, rtol, atol] = rule.tolerance();
  const ByTolerance limits{max_ulp.value_or(infinity), rtol.value_or(0),
                           atol.value_or(rtol ? 0 : infinity)};
  Errors found;
  const std::int64_t sure_count =
      rule.is_plain_bound()
          ? measure(batch, gots, format, ByBound{1 / format.epsilon()}, found, ulps)
          : measure(batch, gots, format, limits, found, ulps);
  errors.include(found);
  const int last = Histogram::bin_of(found.max_ulp);
  std::int64_t left = sure_count;
  for (int bin = 0; bin <= last; ++bin) {
    const std::int64_t above =
        bin < last ? count_above(ulps, batch.size, power_of_two(bin - 1)) : 0;
    histogram.counts.at(bin) += std::exchange(left, above) - above;
  }
  return sure_count < batch.size;
}

}  // namespace
}  // namespace halfcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfcheck {

bool screen(const Batch& batch, const BatchValues& gots, const ElementRule& rule, Errors& errors,
            Histogram& histogram, BatchValues& ulps) {
  if (rule.discrete()) return rule.discrete()->screen(batch, gots, errors, histogram, ulps);
  return HALFCHECK_DISPATCH(screen_batch)(batch, gots, rule, errors, histogram, ulps);
}

}  // namespace halfcheck
#endif
