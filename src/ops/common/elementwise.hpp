#pragma once

#include "bounds/expectation.hpp"
#include "ops/case_list.hpp"
#include "ops/input_builder.hpp"
#include "support/vectorised.hpp"

// What ops on one element at a time share.
namespace halfcheck {

// Lengths around vector widths, warps and blocks, past 65,535, and at offset pointers. Then each
// extreme value in turn as the last of a ragged length, where a scalar tail loop meets it: the op
// must have extremes_pattern() of its `operands` inputs.
void add_length_cases(CaseList& list, std::string_view pattern, std::string_view settings = "",
                      int operands = 1);

Pattern extremes_pattern(const std::string& x, const std::string& y = "");

// Every code of the tensor's format.
void fill_every_value(InputBuilder& in, const std::string& name);

// The least that one f32 operation may err by, however small its result.
inline double underflow_error(const Contract& contract) {
  return contract.flush_to_zero ? formats::f32.min_normal() : formats::f32.min_subnormal();
}

// An estimate with no branch in it. NaN and infinity are exact.
inline Estimate bounded(double value, double error, bool is_excused = false) {
  const double if_judged = std::abs(value) < infinity ? error : 0;
  return {value, is_excused ? infinity : if_judged};
}

// A costly function of each element of a tensor. A narrow format has few values, so a large tensor
// looks them up.
class ElementFunction {
 public:
  using Formula = std::function<Estimate(double)>;

  ElementFunction(const Tensor& x, Formula formula);

  // Of the elements from `first` on. It keeps only the worst-case error.
  void read(std::int64_t first, int count, BatchValues& values, BatchValues& errors) const;

 private:
  struct Entry {
    double value;
    double error;
  };

  const Tensor& x_;
  Formula formula_;
  std::vector<Entry> table_;
};

// Calls describe(first, count, results) for consecutive runs of at most a batch.
void expect_batches(std::int64_t size, Expectation& expect,
                    const std::function<void(std::int64_t, int, Results&)>& describe);

template <class EstimateAt>
HALFCHECK_VECTORISED void push_vectorised(Results& results, int count, EstimateAt estimate_at) {
  results.push_each(count, estimate_at);
}

// Pushes formula(x[i], y[i]) for each element. A unary op passes its input twice.
template <class Formula>
void expect_each(const Tensor& x, const Tensor& y, Expectation& expect, Formula formula) {
  expect_batches(x.size(), expect, [&](std::int64_t first, int count, Results& results) {
    BatchValues xs;
    BatchValues ys;
    x.read(first, std::span(xs).first(count));
    if (&y != &x) y.read(first, std::span(ys).first(count));
    const BatchValues& seconds = &y != &x ? ys : xs;
    push_vectorised(results, count,
                    [&, formula](std::int64_t i) { return formula(xs[i], seconds[i]); });
  });
}

}  // namespace halfcheck
