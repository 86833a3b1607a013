#include <ranges>

#include "bounds/attention/softmax.hpp"

// lse = max + log(sum), where a kernel's sum is the denominator of its output.
//
// Worst case. The sum is off by sum(w) of itself, with w as in weight_bounds.hpp: it may add
// weights that were rounded to the dtype. Scaling the maximum, the logarithm, a change of its base
// and the last add then cost 8 ulp of the two parts, and __logf 2^-21.41 near 1.
//
// Statistics. Errors that cancel between the output's numerator and its denominator remain here:
// the scores' truncation, and 3.5 ulp each time that the maximum rises and the sum is rescaled.
namespace halfcheck::attention {
namespace {

constexpr double log_error_near_one = 3.59e-7;

class Block {
 public:
  Block(const Attention& attention, const Expectation& /*expect*/)
      : softmax_(attention, attention.width), strip_(softmax_.strip()) {}

  void expect(const Attention::Queries& queries, Results& results) {
    softmax_.load(queries);
    Softmax::Totals totals{};
    for (std::int64_t first = strip_.first_key; first < strip_.end_key; first += key_chunk) {
      softmax_.weigh(first, std::min(key_chunk, strip_.end_key - first), false, totals);
    }
    const auto keys = std::views::iota(strip_.first_key, strip_.end_key);
    const Lanes forward = count_rises(keys);
    const Lanes backward = count_rises(std::views::reverse(keys));
    results.seek(queries.first);
    for (std::int64_t lane = 0; lane < queries.count; ++lane) {
      results.push(estimate(lane, totals, std::max(forward[lane], backward[lane])));
    }
  }

 private:
  template <class Keys>
  Lanes count_rises(const Keys& keys) const {
    Lanes largest{};
    Lanes rises{};
    for (const std::int64_t key : keys) {
      const double* weights = softmax_.weights(key);
#pragma omp simd
      for (std::int64_t i = 0; i < strip_.width; ++i) {
        rises[i] += weights[i] > largest[i] ? 1 : 0;
        largest[i] = larger(largest[i], weights[i]);
      }
    }
    return rises;
  }

  Estimate estimate(std::int64_t lane, const Softmax::Totals& totals, double rises) const {
    const double top = softmax_.top(lane);
    // FlashAttention gives +inf for a sum that is NaN or has no terms, and others NaN and -inf.
    if (softmax_.is_nan(lane)) return unjudged(NAN);
    if (top == -infinity) return unjudged(top);
    const double log_sum = -std::log(softmax_.inverse_sum(lane));
    const double value = top + log_sum;
    if (softmax_.is_open(lane)) return unjudged(value);
    if (softmax_.lone_leader(lane)) return {value, 2 * softmax_.facts().largest_seen_error[lane]};

    const QueryBounds query = softmax_.bounds(lane, totals);
    const double last_steps = 8 * f32_ulp * (std::abs(top) + log_sum) + log_error_near_one;
    const double error = query.growth * query.weight_error + last_steps;
    if (!(error < infinity)) return unjudged(value);
    // exp(x) errs by 2.5 + 2.2 |x| ulp, and the mean of |x| is at most the log of the keys' number.
    const double ulps = 2.5 + 2.2 * std::log(strip_.seen[lane]) + 3.5 * rises;
    const double steady =
        last_steps + ulps * f32_ulp + query.truncation + query.lost + totals.score_error[lane] / 2;
    if (query.rounds_alike > 0) return {value, error, std::min(steady + query.shared, error)};
    return {value, error, std::min(steady, error), query.shared};
  }

  Softmax softmax_;
  const Strip& strip_;
};

}  // namespace

void expect_lse(Operands operands, Expectation& expect) {
  if (operands.rows() == 0) return;
  operands.value_dim = 0;
  expect_blocks<Block>(Attention(std::move(operands), expect.contract()), expect);
}

}  // namespace halfcheck::attention
