#include "bounds/dispatch.hpp"
#include "bounds/sum.hpp"

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bounds/sum_runs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halfcheck::HWY_NAMESPACE {
namespace {

using namespace hwy::HWY_NAMESPACE;
using Doubles = Vec<ScalableTag<double>>;
constexpr ScalableTag<double> d;
constexpr ScalableTag<std::uint64_t> du;

// Zeros past the end.
HWY_INLINE Doubles load(std::span<const double> values, std::size_t first) {
  if (HWY_LIKELY(first + Lanes(d) <= values.size())) return LoadU(d, values.data() + first);
  std::array<double, MaxLanes(d)> tail{};
  std::ranges::copy(values.subspan(first), tail.begin());
  return LoadU(d, tail.data());
}

struct Terms {
  Doubles value, magnitude;
};

struct Plain {
  std::span<const double> terms;

  HWY_INLINE Terms operator()(std::size_t i) const {
    const Doubles term = load(terms, i);
    return {term, Abs(term)};
  }
};

struct Products {
  std::span<const double> a, b;
  double min_normal;

  HWY_INLINE Terms operator()(std::size_t i) const {
    const Doubles x = load(a, i);
    const Doubles y = load(b, i);
    const Doubles floor = Set(d, min_normal);
    return {x * y, IfThenZeroElse(x * y == Zero(d), Max(Abs(x), floor) * Max(Abs(y), floor))};
  }
};

// The running total is sampled at the two ends of each run.
template <class TermsAt>
void add_in_runs(Sum& sum, std::size_t size, const TermsAt terms_at) {
  const std::size_t run = std::clamp<std::size_t>(size / 64 * 8, 16, 256);
  Doubles magnitude = Zero(d);
  Doubles squares = Zero(d);
  Doubles quantum = Set(d, sum.quantum);
  for (std::size_t first = 0; first < size; first += run) {
    const std::size_t end = std::min(first + run, size);
    Doubles values = Zero(d);
    std::size_t count = 0;
    for (std::size_t i = first; i < end; i += Lanes(d)) {
      const Terms terms = terms_at(i);
      const auto counts = Not(terms.value == Zero(d));
      const auto bits = BitCast(du, Abs(terms.value));
      // As lowest_bit().
      const auto rest =
          IfThenZeroElse(ShiftLeft<12>(bits) == Zero(du), And(bits, bits - Set(du, 1)));
      const Doubles bit = Abs(terms.value) - BitCast(d, rest);
      quantum = IfThenElse(And(counts, bit < quantum), bit, quantum);
      values += terms.value;
      magnitude += terms.magnitude;
      squares += terms.value * terms.value;
      count += CountTrue(d, counts);
    }
    const double before = sum.value;
    sum.value += GetLane(SumOfLanes(d, values));
    sum.travel += static_cast<double>(count) * (std::abs(before) + std::abs(sum.value)) / 2;
    sum.count += static_cast<double>(count);
  }
  sum.magnitude += GetLane(SumOfLanes(d, magnitude));
  sum.squares += GetLane(SumOfLanes(d, squares));
  sum.quantum = GetLane(MinOfLanes(d, quantum));
}

void add_terms(Sum& sum, std::span<const double> terms) {
  add_in_runs(sum, terms.size(), Plain{terms});
}

void add_pairs(Sum& sum, std::span<const double> a, std::span<const double> b, double min_normal) {
  add_in_runs(sum, a.size(), Products{a, b, min_normal});
}

}  // namespace
}  // namespace halfcheck::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halfcheck {

void Sum::add_all(std::span<const double> terms) { HALFCHECK_DISPATCH(add_terms)(*this, terms); }

void Sum::add_products(std::span<const double> a, std::span<const double> b,
                       const FloatFormat& format) {
  const Sum before = *this;
  factors = &format;
  HALFCHECK_DISPATCH(add_pairs)(*this, a, b, format.min_normal());
  if (!std::isnan(value)) return;
  *this = before;  // That NaN may be a masked one.
  for (std::size_t i = 0; i < a.size(); ++i) add_product(a[i], b[i], format);
}

}  // namespace halfcheck
#endif
