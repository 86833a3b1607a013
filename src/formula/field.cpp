#include "formula/field.hpp"

#include <algorithm>

#include "support/errors.hpp"
#include "support/text.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

constexpr std::int64_t max_elements = std::int64_t{1} << 31;

class Collector : public Expectation {
 public:
  Collector(Field& field, const Contract& contract) : Expectation(contract), field_(field) {}

  bool is_intermediate() const override { return true; }

 private:
  void begin(std::int64_t) override {}
  void take(std::int64_t, const Batch& batch) override {
    field_.write(batch.first, batch.size, const_cast<Batch&>(batch).span());
  }

  Field& field_;
};

}  // namespace

// calloc leaves a large block's pages untouched.
Field::Field(std::int64_t size) : size_(size), storage_(nullptr, std::free) {
  if (size > max_elements) {
    throw InputError("the formula must hold a result of " + counted(size, "element") +
                     " on the way; the limit is 2^31");
  }
  storage_.reset(static_cast<double*>(std::calloc(4 * size + 1, sizeof(double))));
  if (!storage_) throw std::bad_alloc();
}

EstimateSpan Field::span() const { return span_over(storage_.get(), size_); }

void Field::read(Run run, EstimateSpan out) const {
  if (run.stride == 1) return copy(span() + run.first, run.count, out);
  const EstimateSpan all = span();
  for (std::int64_t i = 0; i < run.count; ++i) out.set(i, all[run[i]]);
}

void Field::write(std::int64_t first, std::int64_t count, EstimateSpan estimates) const {
  if (!is_exact(estimates, count)) return copy(estimates, count, span() + first);
  std::copy_n(estimates.value, count, span().value + first);
}

Field collect_field(std::int64_t size, const Contract& contract,
                    const std::function<void(Expectation&)>& reference) {
  Field field(size);
  Collector collector(field, contract);
  if (size > 0) reference(collector);
  return field;
}

HALFCHECK_VECTORISED
void fill(const EstimateSpan out, std::int64_t count, const Estimate& estimate) {
  const Estimate each = estimate;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out.set(i, each);
}

void clear_errors(EstimateSpan out, std::int64_t count) {
  for (double* const field : {out.error, out.drift, out.noise}) std::fill_n(field, count, 0.0);
}

void copy(EstimateSpan from, std::int64_t count, EstimateSpan to) {
  std::copy_n(from.value, count, to.value);
  std::copy_n(from.error, count, to.error);
  std::copy_n(from.drift, count, to.drift);
  std::copy_n(from.noise, count, to.noise);
}

HALFCHECK_VECTORISED
bool is_exact(const EstimateSpan estimates, std::int64_t count) {
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (std::int64_t i = 0; i < count; ++i) total += estimates.error[i];
  return total == 0;
}

}  // namespace halfcheck::formula
