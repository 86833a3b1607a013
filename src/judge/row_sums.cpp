#include "judge/row_sums.hpp"

#include <algorithm>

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
};

// As Sum::add_scaled(). An inexact weight errs by its own error, and by one rounding of the
// product.
Scaling scaling_of(const Estimate& weight, const FloatFormat& format) {
  if (weight.error > 0) {
    return {weight.value, 0, std::abs(weight.value), weight.error + f32_ulp * weight.largest(),
            formats::f32.min_subnormal()};
  }
  if (weight.value == 1) return {1, 0, 1, 0, 0};
  return {weight.value, format.min_normal(), Sum::aligned(weight.value, format), 0, 0};
}

HALFCHECK_VECTORISED
void add_row(const RowSums::Fields sums, std::span<const double> row, const Scaling scaling) {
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
    const double value = sums.value[i] + term;
    const double bit = lowest_bit(std::abs(term));
    const double aligned = (size < floor ? floor : size) * scaling.aligned_weight;
    const double error = std::abs(term) < infinity ? size * scaling.error + scaling.least_error : 0;
    const double masked = product == 0 ? 0 : infinity;  // Zero times NaN or infinity.
    const double quantum = sums.quantum[i];
    const double finest = term != 0 ? bit : infinity;
    sums.value[i] = value;
    sums.magnitude[i] += term != 0 ? aligned : 0;
    sums.quantum[i] = finest < quantum ? finest : quantum;
    sums.count[i] += term != 0 ? 1 : 0;
    sums.squares[i] += term * term;
    sums.travel[i] += term != 0 ? std::abs(value) : 0;
    sums.inherited[i] += factors != 0 ? error : masked;
  }
}

Sum column(const RowSums::Fields& sums, std::int64_t i, const FloatFormat* factors) {
  return {sums.value[i],   sums.magnitude[i], sums.quantum[i],        sums.count[i],
          sums.squares[i], sums.travel[i],    {0, sums.inherited[i]}, factors};
}

HALFCHECK_VECTORISED
void push_totals(Results& results, const RowSums::Fields sums, std::int64_t width,
                 const FloatFormat* factors, const SumRules rules) {
  const SumRules::Resolved resolved = rules.resolve(factors);
  results.push_each(width,
                    [=](std::int64_t i) { return column(sums, i, nullptr).total(resolved); });
}

}  // namespace

RowSums::Fields RowSums::fields() {
  const auto field = [&](std::size_t which) { return storage_.data() + which * row_.size(); };
  const Fields sums = {field(0), field(1), field(2), field(3), field(4), field(5), field(6)};
  if (!is_started_) {
    std::ranges::fill(storage_, 0.0);
    std::fill_n(sums.quantum, row_.size(), infinity);
    factors_ = nullptr;
    is_started_ = true;
  }
  return sums;
}

void RowSums::add(const Tensor& table, std::int64_t row, const Estimate& weight) {
  table.read(row * std::ssize(row_), row_);
  add(row_, format_of(table.dtype()), weight);
}

void RowSums::add(std::span<const double> row, const FloatFormat& format, const Estimate& weight) {
  add_row(fields(), row, scaling_of(weight, format));
  if (weight.error == 0 && weight.value != 1 && weight.value != 0) factors_ = &format;
}

void RowSums::excuse(std::int64_t col) { fields().inherited[col] = infinity; }

void RowSums::push(Results& results, const SumRules& rules,
                   const std::function<Estimate(const Estimate&)>& finish) {
  if (finish) {
    const Fields sums = fields();
    for (std::int64_t i = 0; i < std::ssize(row_); ++i)
      results.push(finish(column(sums, i, factors_).total(rules)));
  } else if (is_started_) {
    push_totals(results, fields(), std::ssize(row_), factors_, rules);
  } else {
    std::ranges::fill(row_, 0.0);
    results.push_exact(row_);
  }
  is_started_ = false;
}

}  // namespace halfcheck
