#pragma once

#include <functional>
#include <vector>

#include "bounds/sum.hpp"

namespace halfcheck {

// The terms that add up to one output element, zeros included, in the order of their inputs.
struct Addends {
  std::vector<double> values;
  double magnitude = 0;    // sum|terms|, with factors as tensor cores align them.
  double other_error = 0;  // Of steps that round between the adds, in the worst case.

  void add(double term) {
    values.push_back(term);
    magnitude += std::abs(term);
  }

  // A zero factor masks the other one.
  void add_product(double a, double b, const FloatFormat& format) {
    const bool is_zero = a == 0 || b == 0;
    values.push_back(is_zero ? 0 : a * b);
    magnitude += is_zero ? 0 : Sum::aligned(a, format) * Sum::aligned(b, format);
  }

  // For an output that is a multiple of the sum.
  Addends times(double factor) && {
    for (double& term : values) term *= factor;
    magnitude *= std::abs(factor);
    other_error *= std::abs(factor);
    return std::move(*this);
  }
};

// By the element's row-major index.
using AddendsOf = std::function<Addends(std::int64_t)>;

}  // namespace halfcheck
