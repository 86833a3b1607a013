#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>

#include "bounds/addends.hpp"
#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"
#include "support/aligned.hpp"

namespace halfcheck {

// Consecutive estimates, with an array for each field.
struct EstimateSpan {
  double* value;
  double* error;
  double* drift;
  double* noise;

  Estimate operator[](std::int64_t i) const { return {value[i], error[i], drift[i], noise[i]}; }
  EstimateSpan operator+(std::int64_t i) const {
    return {value + i, error + i, drift + i, noise + i};
  }
  void set(std::int64_t i, const Estimate& estimate) const {
    value[i] = estimate.value;
    error[i] = estimate.error;
    drift[i] = estimate.drift;
    noise[i] = estimate.noise;
  }
};

// Estimates of consecutive output elements, small enough to stay in cache.
struct Batch {
  static constexpr int capacity = 512;

  std::int64_t first = 0;
  int size = 0;
  AlignedArray<double, capacity> value;
  AlignedArray<double, capacity> error;
  AlignedArray<double, capacity> drift;
  AlignedArray<double, capacity> noise;

  Estimate operator[](int i) const { return {value[i], error[i], drift[i], noise[i]}; }
  void set(int i, const Estimate& estimate) {
    value[i] = estimate.value;
    error[i] = estimate.error;
    drift[i] = estimate.drift;
    noise[i] = estimate.noise;
  }
  EstimateSpan span() { return {value.data(), error.data(), drift.data(), noise.data()}; }
};

using BatchValues = AlignedArray<double, Batch::capacity>;

class Expectation;
class Tensor;

// Where one thread puts its estimates, in the order of the output's elements.
class Results {
 public:
  void push(const Estimate& estimate) {
    batch_.set(batch_.size, estimate);
    if (++batch_.size == Batch::capacity) flush();
  }

  // Pushes `count` estimates, which fill(done, size, span) writes in place, a piece at a time.
  template <class Fill>
  void push_pieces(std::int64_t count, Fill fill) {
    for (std::int64_t done = 0; done < count;) {
      const int room =
          static_cast<int>(std::min<std::int64_t>(count - done, Batch::capacity - batch_.size));
      fill(done, room, batch_.span() + batch_.size);
      done += room;
      batch_.size += room;
      if (batch_.size == Batch::capacity) flush();
    }
  }

  // Pushes estimate_at(0) to estimate_at(count - 1), in a loop that vectorises if they do.
  template <class EstimateAt>
  void push_each(std::int64_t count, EstimateAt estimate_at) {
    push_pieces(count, [&](std::int64_t done, int size, EstimateSpan) {
      const int start = batch_.size;
#pragma omp simd
      for (int i = 0; i < size; ++i) batch_.set(start + i, estimate_at(done + i));
    });
  }

  void push_exact(std::span<const double> values);

  // Goes on at another element, for a reference that works in two-dimensional tiles.
  void seek(std::int64_t index) {
    if (index == batch_.first + batch_.size) return;
    flush();
    batch_.first = index;
  }

 private:
  friend class Expectation;
  Results(Expectation& owner, std::int64_t part) : owner_(owner), part_(part) {}
  void flush();

  Expectation& owner_;
  std::int64_t part_;
  Batch batch_;
};

// What a reference describes its output to. Estimates stream through in batches, on all cores, so
// no whole f64 tensor is ever built. A reference makes one call to rows(), ranges() or parts().
class Expectation {
 public:
  using Range = std::function<void(std::int64_t first_row, std::int64_t end_row, Results&)>;
  using Row = std::function<void(std::int64_t row, Results&)>;

  explicit Expectation(const Contract& contract) : contract_(contract) {}
  virtual ~Expectation() = default;

  const Contract& contract() const { return contract_; }
  // The output being judged, if any. A reference may skip a costly bound where that cannot matter.
  virtual const Tensor* output() const { return nullptr; }
  // Whether the estimates only feed further arithmetic, so that a cheap upper bound will do.
  virtual bool is_intermediate() const { return false; }

  // Asks for the very bits that `rule` gives, but for a NaN's payload, wherever the error is 0.
  void require_exact_bits(RoundingRule rule = {}) { exact_rule_ = rule; }
  const std::optional<RoundingRule>& exact_rule() const { return exact_rule_; }

  // For an op whose elements are sums, so that one in doubt can get the tighter bound of
  // long_sum.hpp. It is called after the reference has returned, so it may refer only to the
  // inputs.
  void offer_addends(AddendsOf addends) { addends_ = std::move(addends); }
  const AddendsOf& addends() const { return addends_; }

  // `describe` pushes `width` estimates for each row. `work` is the number of inputs read in all.
  void ranges(std::int64_t count, std::int64_t width, std::int64_t work, const Range& describe);
  void rows(std::int64_t count, std::int64_t width, std::int64_t work, const Row& describe);
  // For a reference that cuts up the output itself, by its size alone, and seeks to each piece.
  void parts(std::int64_t count, const Row& describe);

 protected:
  friend class Results;

  // The output is cut into parts by its size alone, so that results do not depend on the number of
  // threads. One part's batches arrive in order.
  virtual void begin(std::int64_t part_count) = 0;
  virtual void take(std::int64_t part, const Batch& batch) = 0;

 private:
  Contract contract_;
  std::optional<RoundingRule> exact_rule_;
  AddendsOf addends_;
};

}  // namespace halfcheck
