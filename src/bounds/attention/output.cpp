#include "bounds/attention/addends.hpp"
#include "bounds/attention/softmax.hpp"
#include "support/vectorised.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck::attention {
namespace {

HALFCHECK_VECTORISED
void add_to(const double* x, std::int64_t size, double* totals) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) totals[i] += x[i];
}

// Multiplies a block's weights by the values.
class Block {
 public:
  Block(const Attention& attention, const Expectation& expect)
      : s_(attention.setting),
        output_(expect.output() != nullptr && is_float(expect.output()->dtype()) ? expect.output()
                                                                                 : nullptr),
        dim_(attention.operands.value_dim),
        width_(attention.width),
        softmax_(attention, width_),
        strip_(softmax_.strip()),
        sums_(4 * dim_ * width_),
        scratch_(std::max(std::min(key_chunk, attention.operands.kv_len), width_) * dim_) {}

  void expect(const Attention::Queries& queries, Results& results) {
    softmax_.load(queries);
    memory_ = strip_.memory;
    const std::int64_t start = queries.first * dim_;
    // The scores' true errors matter only to an output that is close to failing.
    const bool tries_quickly = output_ != nullptr && softmax_.has_quick_errors();
    if (tries_quickly) estimate(true);
    if (!tries_quickly || !passes_with_exact_scores(start)) estimate(false);
    results.seek(start);
    for (std::int64_t lane = 0; lane < queries.count; ++lane) {
      results.push_each(dim_, [&](std::int64_t col) { return found(lane, col); });
    }
  }

 private:
  double* sums(std::int64_t which) { return sums_.data() + which * dim_ * width_; }

  // The sums' places hold the estimates in the end.
  Estimate found(std::int64_t lane, std::int64_t col) {
    const std::int64_t at = col * width_ + lane;
    return {sums(0)[at], sums(1)[at], sums(2)[at], sums(3)[at]};
  }
  void set_found(std::int64_t lane, std::int64_t col, const Estimate& estimate) {
    const std::int64_t at = col * width_ + lane;
    sums(0)[at] = estimate.value;
    sums(1)[at] = estimate.error;
    sums(2)[at] = estimate.drift;
    sums(3)[at] = estimate.noise;
  }

  const double* value_pairs(std::int64_t first, std::int64_t count) {
    if (!memory_->value_pairs.empty()) return &memory_->value_pairs[first * dim_];
    pair_values(&memory_->values[first * dim_], count, memory_->inverse_largest, s_.format,
                scratch_.data());
    return scratch_.data();
  }

  // Sum 0 is of p v, 2 of its running totals, and 3 the largest of those. Sum 1 holds pairs of
  // w |v| and noise^2 v^2.
  void estimate(bool is_quick) {
    std::fill_n(sums(0), 4 * dim_ * width_, 0);
    Softmax::Totals totals{};
    Lanes samples{};
    for (std::int64_t first = strip_.first_key; first < strip_.end_key; first += key_chunk) {
      const std::int64_t count = std::min(key_chunk, strip_.end_key - first);
      const double* errors = softmax_.weigh(first, count, is_quick, totals);
      multiply({&memory_->values[first * dim_], dim_, count, 1, dim_}, softmax_.weights(first),
               width_, sums(0), Into::add);
      multiply_pairs({value_pairs(first, count), dim_, count, 1, dim_}, errors, width_, sums(1));
      sample_running_totals(first, samples);
    }
    if (!memory_->value_errors.empty()) weigh_value_errors();
    for (std::int64_t lane = 0; lane < strip_.count; ++lane) {
      conclude(lane, softmax_.bounds(lane, totals), samples[lane]);
    }
  }

  // A query's mean leaves out the chunks in which it sees no key.
  void sample_running_totals(std::int64_t first, Lanes& samples) {
    add_to(sums(0), dim_ * width_, sums(2));
    track_peaks(sums(0), dim_ * width_, sums(3));
    for (std::int64_t lane = 0; lane < strip_.count; ++lane) {
      const std::span<const Run> runs = strip_.runs_from(lane, first);
      if (!runs.empty() && runs.front().first < first + key_chunk) {
        samples[lane] += 1;
        continue;
      }
      for (std::int64_t at = lane; at < dim_ * width_; at += width_) sums(2)[at] -= sums(0)[at];
    }
  }

  void weigh_value_errors() {
    value_errors_.resize(2 * dim_ * width_);
    const double* errors = memory_->value_errors.data() + 2 * strip_.first_key * dim_;
    std::ranges::fill(value_errors_, 0);
    multiply({errors, 2 * dim_, strip_.end_key - strip_.first_key, 1, 2 * dim_},
             softmax_.weights(strip_.first_key), width_, value_errors_.data(), Into::add);
  }

  void conclude(std::int64_t lane, const QueryBounds& query, double samples) {
    estimate_columns(lane, query, samples);
    const std::optional<std::int64_t> leader = softmax_.lone_leader(lane);
    if (leader) expect_leaders_values(lane, *leader);
    if (!memory_->value_errors.empty()) {
      add_value_errors(lane, leader ? 1 : query.growth * (1 + query.weight_error));
    }
    add_specials(lane);
    for (std::int64_t col = 0; softmax_.is_nan(lane) && col < dim_; ++col) {
      set_found(lane, col, exact(NAN));
    }
  }

  HALFCHECK_VECTORISED
  void estimate_columns(std::int64_t lane, const QueryBounds query, double samples) {
    const double inverse_sum = softmax_.inverse_sum(lane);
    // The pairs' own roundings are made up for.
    const double per_pair = (1 + (strip_.seen[lane] + 2) * f32_ulp) / (pair_unit * pair_unit);
    const std::int64_t dim = dim_;
    const std::int64_t width = width_;
    const std::array<double*, 4> places = {sums(0) + lane, sums(1) + lane, sums(2) + lane,
                                           sums(3) + lane};
    const double* const largest_values = memory_->largest_values.data();
    const Setting setting = s_;
    const double most = softmax_.is_open(lane) ? -1 : s_.rules.largest * inverse_sum;
    const auto conclude_column = [&](std::int64_t col) {
      const std::int64_t at = col * width;
      const double value = places[0][at] * inverse_sum;
      const double largest = largest_values[col];
      const double unit = Sum::aligned(largest, setting.format) * per_pair;
      const Estimate estimate =
          output_estimate(setting, query,
                          {.value = value,
                           .weighted = part_of(places[1][at], 0) * unit,
                           .own = std::sqrt(part_of(places[1][at], 1)) * unit,
                           .peak = places[3][at] * inverse_sum,
                           .mean = (places[2][at] * inverse_sum - value / 2) / samples,
                           .largest = largest});
      // The column is unjudged if it may overflow.
      const double error = largest > most ? infinity : estimate.error;
      places[0][at] = value;
      places[1][at] = error < infinity ? error : infinity;
      places[2][at] = error < infinity ? estimate.drift : infinity;
      places[3][at] = error < infinity ? estimate.noise : 0;
    };
#pragma omp simd
    for (std::int64_t col = 0; col < dim; ++col) conclude_column(col);
  }

  // The weight may be rounded, and then multiplied, added to zero and divided out again.
  void expect_leaders_values(std::int64_t lane, std::int64_t leader) {
    const double share = s_.rounding + 2 * s_.rules.epsilon + 8 * f32_ulp;
    const double* const values = &memory_->values[leader * dim_];
    for (std::int64_t col = 0; col < dim_; ++col) {
      if (4 * memory_->largest_values[col] > s_.rules.largest) continue;
      set_found(lane, col, {values[col], share * std::abs(values[col]) + 4 * s_.rules.underflow});
    }
  }

  // `growth` is how much larger than its probability a kernel's weight may be, but for rounding.
  void add_value_errors(std::int64_t lane, double growth) {
    const double inverse_sum = softmax_.inverse_sum(lane);
    for (std::int64_t col = 0; col < dim_; ++col) {
      Estimate estimate = found(lane, col);
      if (estimate.is_unjudged()) continue;
      estimate.error +=
          value_errors_[col * width_ + lane] * inverse_sum * growth * (1 + s_.rounding);
      estimate.drift += value_errors_[(dim_ + col) * width_ + lane] * inverse_sum;
      set_found(lane, col, estimate);
    }
  }

  // A NaN or infinite value decides its column, unless its weight is masked or may underflow.
  void add_specials(std::int64_t lane) {
    for (const auto& [key, col, special] : memory_->specials) {
      const Estimate rest = found(lane, col);
      const bool decides = softmax_.probability(lane, key) > 4 * s_.underflow &&
                           !rest.is_unjudged() && !special.is_unjudged();
      const double total = rest.value + special.value;
      set_found(lane, col, decides ? exact(total) : unjudged(total));
    }
  }

  // Whether each output would pass even if scores were allowed no error of their own.
  HALFCHECK_VECTORISED
  bool passes_with_exact_scores(std::int64_t start) {
    output_->read(start, std::span(scratch_).first(strip_.count * dim_));
    const std::int64_t dim = dim_;
    const FloatFormat format = format_of(output_->dtype());
    double doubts = 0;
    for (std::int64_t lane = 0; lane < strip_.count; ++lane) {
      const double rest = s_.rounding + softmax_.shared_error(lane);
      const double share = rest / (rest + softmax_.facts().largest_error[lane]);
      const auto doubt = [&](std::int64_t col) {
        const double got = scratch_[lane * dim + col];
        const Estimate expected = found(lane, col);
        const double reach = rounding_reach(expected.value, got, format);
        return std::abs(got - expected.value) <= reach + share * expected.error ? 0.0 : 1.0;
      };
#pragma omp simd reduction(+ : doubts)
      for (std::int64_t col = 0; col < dim; ++col) doubts += doubt(col);
    }
    return doubts == 0;
  }

  const Setting& s_;
  const Tensor* output_;
  std::int64_t dim_;
  std::int64_t width_;
  Softmax softmax_;
  const Strip& strip_;
  const Memory* memory_ = nullptr;
  AlignedValues sums_;
  AlignedValues value_errors_;
  std::vector<double> scratch_;
};

}  // namespace

void expect_output(Operands operands, Expectation& expect) {
  const std::int64_t size = operands.rows() * operands.value_dim;
  if (size == 0) return;
  if (operands.kv_len == 0) {
    return expect.rows(size, 1, 0, [](std::int64_t, Results& results) { results.push(exact(0)); });
  }
  const auto attention = std::make_shared<const Attention>(std::move(operands), expect.contract());
  expect.offer_addends(
      [attention](std::int64_t index) { return output_addends(*attention, index); });
  expect_blocks<Block>(*attention, expect);
}

}  // namespace halfcheck::attention
