#include "bounds/row_sums.hpp"

#include <algorithm>
#include <utility>

#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

// How one row's elements become terms.
struct Scaling {
  double weight;
  double floor;  // The least magnitude that an element is aligned as.
  double aligned_weight;
  double error;  // Of a term, for each unit of its element.
  double least_error;

  friend bool operator==(const Scaling&, const Scaling&) = default;
};

constexpr Scaling unscaled = {1, 0, 1, 0, 0};

// As Sum::add_scaled(). An inexact weight errs by its own error, and by one rounding of the
// product.
Scaling scaling_of(const Estimate& weight, const FloatFormat& format) {
  if (weight.error > 0) {
    return {weight.value, 0, std::abs(weight.value), weight.error + f32_ulp * weight.largest(),
            formats::f32.min_subnormal()};
  }
  if (weight.value == 1) return unscaled;
  return {weight.value, format.min_normal(), Sum::aligned(weight.value, format), 0, 0};
}

// The first row is added to nothing, which saves clearing the sums.
template <bool IsFirst>
void add_scaled(const RowSums::Fields sums, std::span<const double> row, const Scaling scaling) {
  const auto before = [](const double* field, std::size_t i) { return IsFirst ? 0 : field[i]; };
  const double* const elements = row.data();
  const std::size_t width = row.size();
  const double has_weight = scaling.weight != 0 ? 1 : 0;
  const double floor = scaling.floor;
#pragma omp simd
  for (std::size_t i = 0; i < width; ++i) {
    const double size = std::abs(elements[i]);
    const double factors = size == 0 ? 0 : has_weight;
    const double product = elements[i] * scaling.weight;
    const double term = factors != 0 ? product : 0;
    const double value = before(sums.value, i) + term;
    const double bit = lowest_bit(std::abs(term));
    const double aligned = (size < floor ? floor : size) * scaling.aligned_weight;
    const double error = std::abs(term) < infinity ? size * scaling.error + scaling.least_error : 0;
    const double masked = product == 0 ? 0 : infinity;  // Zero times NaN or infinity.
    const double quantum = IsFirst ? infinity : sums.quantum[i];
    const double finest = term != 0 ? bit : infinity;
    sums.value[i] = value;
    sums.magnitude[i] = before(sums.magnitude, i) + (term != 0 ? aligned : 0);
    sums.quantum[i] = finest < quantum ? finest : quantum;
    sums.count[i] = before(sums.count, i) + (term != 0 ? 1 : 0);
    sums.squares[i] = before(sums.squares, i) + term * term;
    sums.travel[i] = before(sums.travel, i) + (term != 0 ? std::abs(value) : 0);
    sums.inherited[i] = before(sums.inherited, i) + (factors != 0 ? error : masked);
  }
}

// Most rows are not scaled, and the compiler drops what only scaling needs.
HALFCHECK_VECTORISED
void add_row(const RowSums::Fields sums, std::span<const double> row, const Scaling scaling,
             bool is_first) {
  if (scaling == unscaled)
    return is_first ? add_scaled<true>(sums, row, unscaled)
                    : add_scaled<false>(sums, row, unscaled);
  is_first ? add_scaled<true>(sums, row, scaling) : add_scaled<false>(sums, row, scaling);
}

Sum column(const RowSums::Fields& sums, std::int64_t i) {
  return {sums.value[i],   sums.magnitude[i], sums.quantum[i],       sums.count[i],
          sums.squares[i], sums.travel[i],    {0, sums.inherited[i]}};
}

HALFCHECK_VECTORISED
void push_totals(Results& results, const RowSums::Fields sums, std::int64_t width,
                 const SumRules::Resolved rules) {
  results.push_each(width, [=](std::int64_t i) { return column(sums, i).total(rules); });
}

HALFCHECK_VECTORISED
void push_quotients(Results& results, const RowSums::Fields sums, std::int64_t width,
                    const SumRules::Resolved rules, const Estimate count,
                    const FloatFormat format) {
  AlignedArray<Estimate, 64> totals;
  for (std::int64_t first = 0; first < width; first += std::ssize(totals)) {
    const std::int64_t size = std::min(std::ssize(totals), width - first);
#pragma omp simd
    for (std::int64_t i = 0; i < size; ++i) totals[i] = column(sums, first + i).total(rules);
    results.push_each(size,
                      [&](std::int64_t i) { return maybe_rounded(totals[i], format) / count; });
  }
}

}  // namespace

RowSums::Fields RowSums::fields() {
  const auto field = [&](std::size_t which) { return storage_.data() + which * row_.size(); };
  return {field(0), field(1), field(2), field(3), field(4), field(5), field(6)};
}

void RowSums::add(const Tensor& table, std::int64_t row, const Estimate& weight) {
  table.read(row * std::ssize(row_), row_);
  add(row_, format_of(table.dtype()), weight);
}

void RowSums::add(std::span<const double> row, const FloatFormat& format, const Estimate& weight) {
  const bool is_first = !std::exchange(is_started_, true);
  if (is_first) factors_ = nullptr;
  add_row(fields(), row, scaling_of(weight, format), is_first);
  if (weight.error == 0 && weight.value != 1 && weight.value != 0) factors_ = &format;
}

void RowSums::excuse(std::int64_t col) { fields().inherited[col] = infinity; }

void RowSums::push(Results& results, const SumRules& rules) {
  if (std::exchange(is_started_, false))
    return push_totals(results, fields(), std::ssize(row_), rules.resolve(factors_));
  std::ranges::fill(row_, 0.0);
  results.push_exact(row_);
}

void RowSums::push_means(Results& results, const SumRules& rules, double count,
                         const FloatFormat& format) {
  if (!is_started_ || count <= 1) return push(results, rules);
  is_started_ = false;
  push_quotients(results, fields(), std::ssize(row_), rules.resolve(factors_), constant(count),
                 format);
}

}  // namespace halfcheck
