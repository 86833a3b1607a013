#pragma once

#include "judge/expectation.hpp"
#include "ops/case_list.hpp"
#include "ops/input_builder.hpp"

// What ops on one element at a time share.
namespace halfcheck {

// Lengths around vector widths, warps and blocks, past 65,535, and at offset pointers.
void add_length_cases(CaseList& list, std::string_view pattern, std::string_view settings = "");

// Every code of the tensor's format.
void fill_every_value(InputBuilder& in, const std::string& name);

// Pushes formula(x[i], y[i]) for each element. A unary op passes its input twice.
template <class Formula>
void expect_each(const Tensor& x, const Tensor& y, Expectation& expect, Formula formula) {
  expect.ranges(x.size(), 1, x.size(), [&](std::int64_t first, std::int64_t end, Results& results) {
    std::array<double, Batch::capacity> xs;
    std::array<double, Batch::capacity> ys;
    for (; first < end; first += Batch::capacity) {
      const auto count =
          static_cast<std::size_t>(std::min<std::int64_t>(end - first, Batch::capacity));
      x.read(first, {xs.data(), count});
      if (&y != &x) y.read(first, {ys.data(), count});
      for (std::size_t i = 0; i < count; ++i) results.push(formula(xs[i], &y != &x ? ys[i] : 0));
    }
  });
}

}  // namespace halfcheck
