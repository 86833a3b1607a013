#pragma once

#include <span>

#include "bounds/expectation.hpp"
#include "bounds/sum.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck {

// A Sum for each column of the rows that are added, kept as one array a field so that it
// vectorises.
class RowSums {
 public:
  struct Fields {
    double* value;
    double* magnitude;
    double* quantum;
    double* count;
    double* squares;
    double* travel;
    double* inherited;
  };

  explicit RowSums(std::int64_t width) : storage_(7 * width), row_(width) {}

  // The weight masks the row where it is zero.
  void add(const Tensor& table, std::int64_t row, const Estimate& weight = exact(1));
  void add(std::span<const double> row, const FloatFormat& format,
           const Estimate& weight = exact(1));
  // Allows any result in this column, once a row has been added.
  void excuse(std::int64_t col);

  // Each pushes a value for each column, and starts again.
  void push(Results& results, const SumRules& rules);
  // A total may be rounded to `format` before it is divided.
  void push_means(Results& results, const SumRules& rules, double count, const FloatFormat& format);

 private:
  Fields fields();

  AlignedValues storage_;
  AlignedValues row_;
  const FloatFormat* factors_ = nullptr;
  bool is_started_ = false;
};

}  // namespace halfcheck
