#pragma once

#include <cstdlib>
#include <memory>

#include "bounds/expectation.hpp"

namespace halfcheck::formula {

// Evenly spaced elements, by their row-major index.
struct Run {
  std::int64_t first;
  std::int64_t count;
  std::int64_t stride = 1;

  std::int64_t operator[](std::int64_t i) const { return first + i * stride; }
  Run from(std::int64_t i, std::int64_t most) const {
    return {(*this)[i], std::min(most, count - i), stride};
  }
};

// Estimates of many elements at once. They start as exact zeros, and errors take up memory only
// where some are not zero.
class Field {
 public:
  explicit Field(std::int64_t size);  // Throws InputError past 2^31 elements.

  std::int64_t size() const { return size_; }
  EstimateSpan span() const;
  Estimate operator[](std::int64_t i) const { return span()[i]; }

  void read(Run run, EstimateSpan out) const;
  // Each element is written once.
  void write(std::int64_t first, std::int64_t count, EstimateSpan estimates) const;

 private:
  std::int64_t size_;
  std::unique_ptr<double, decltype(&std::free)> storage_;
};

// Runs a reference into a field.
Field collect_field(std::int64_t size, const Contract& contract,
                    const std::function<void(Expectation&)>& reference);

inline EstimateSpan span_over(double* start, std::int64_t size) {
  return {start, start + size, start + 2 * size, start + 3 * size};
}

void fill(EstimateSpan out, std::int64_t count, const Estimate& estimate);
void clear_errors(EstimateSpan out, std::int64_t count);
void copy(EstimateSpan from, std::int64_t count, EstimateSpan to);
bool is_exact(EstimateSpan estimates, std::int64_t count);

}  // namespace halfcheck::formula
