#include "bounds/attention/softmax.hpp"

#include "bounds/vector_exp.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::attention {

Softmax::Softmax(const Attention& attention, std::int64_t width)
    : attention_(attention),
      s_(attention.setting),
      weights_((attention.operands.kv_len + 2) * width),
      errors_(key_chunk * width),
      variances_(key_chunk * width) {
  strip_.width = width;
  scores_ = Scores::of(attention, strip_);
}

// Scales and masks each lane whose keys are not one run. Returns the scale that each lane still
// needs.
Lanes Softmax::mask_gaps() {
  const double scale = attention_.operands.scale;
  Lanes scales{};
  for (std::int64_t lane = 0; lane < strip_.width; ++lane) {
    const std::span<const Run> runs = strip_.runs[lane];
    scales[lane] = runs.size() > 1 ? 1 : scale;
    if (runs.size() <= 1) continue;
    std::int64_t key = runs.front().first;
    for (const Run& run : runs) {
      for (; key < run.first; ++key) weights_[place(key) + lane] = -infinity;
      for (; key < run.end; ++key) weights_[place(key) + lane] *= scale;
    }
  }
  return scales;
}

HALFCHECK_VECTORISED
void Softmax::exponentiate(const Lanes& scales) {
  const std::int64_t width = strip_.width;
  Lanes top;
  Lanes second;
  Lanes sum{};
  Lanes squares{};
  Lanes nan{};
  top.fill(-infinity);
  second.fill(-infinity);
  for (std::int64_t key = strip_.first_key; key < strip_.end_key; ++key) {
    double* row = weights_.data() + place(key);
    const auto at = static_cast<double>(key);
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) {
      const double scaled = row[i] * scales[i];
      const double so_far = at < strip_.end[i] ? scaled : -infinity;
      const double score = at < strip_.first[i] ? -infinity : so_far;
      row[i] = score;
      second[i] = larger(second[i], score < top[i] ? score : top[i]);
      top[i] = larger(top[i], score);
      nan[i] = score < infinity ? nan[i] : 1;
    }
  }
  for (std::int64_t key = strip_.first_key; key < strip_.end_key; ++key) {
    double* row = weights_.data() + place(key);
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) {
      // Far below what f32 holds, a weight is zero, so that its square is not subnormal.
      const double x = row[i] - top[i];
      row[i] = vector_exp(x < -300 ? -infinity : x);
      sum[i] += row[i];
      squares[i] += row[i] * row[i];
    }
  }
  top_ = top;
  nan_ = nan;
  weight_squares_ = squares;
  for (std::int64_t i = 0; i < width; ++i) {
    inverse_sum_[i] = 1 / sum[i];
    lead_[i] = top[i] - second[i];
  }
}

void Softmax::load(const Attention::Queries& queries) {
  strip_ = Strip(attention_, queries, strip_.width);
  scores_->find(weights_.data() + place(strip_.first_key));
  exponentiate(mask_gaps());
  facts_ = scores_->facts(weights(strip_.first_key), top_);
  for (std::int64_t i = 0; i < strip_.width; ++i) {
    shared_error_[i] = facts_.terms[i] * (s_.rules.epsilon + 3.5 * f32_ulp) +
                       (6 + 3 * facts_.largest_size[i]) * f32_ulp;
  }
}

// Replaces the scores' errors in errors_ by pairs.
HALFCHECK_VECTORISED
void Softmax::add_weights(std::int64_t first, std::int64_t count, Totals& totals) {
  const std::int64_t width = strip_.width;
  const Weight::Rules rules{s_.rounding, s_.underflow, 2 * s_.format.epsilon()};
  const double alignment = s_.format.min_normal() * s_.rules.epsilon;
  const std::span<const double> all_copies = scores_->copies();
  for (std::int64_t key = 0; key < count; ++key) {
    const double* row = weights(first + key);
    double* errors = errors_.data() + key * width;
    double* variances = variances_.data() + key * width;
    const double copies = all_copies[first + key];
    const auto weigh_lane = [&](std::int64_t i) {
      const Weight weight(rules, row[i], nearest_gap(row[i], row[i - width], row[i - 2 * width]),
                          row[i] * inverse_sum_[i], errors[i], shared_error_[i],
                          alignment * facts_.terms[i]);
      const double variance = copies * weight.noise * weight.noise;
      totals.noise_squares[i] += weight.noise * weight.noise;
      errors[i] = weight.error;
      variances[i] = variance;
      totals.error[i] += weight.error;
      totals.variance[i] += variance;
      totals.lost[i] += weight.lost;
      totals.tied[i] += weight.tied;
      totals.score_error[i] += weight.score_error;
    };
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) weigh_lane(i);
  }
  // A loop with f32 in it takes 16 lanes at a time, which a strip does not hold evenly.
  double* const pairs = errors_.data();
  const double* const variances = variances_.data();
#pragma omp simd
  for (std::int64_t i = 0; i < count * width; ++i) pairs[i] = bound_pair(pairs[i], variances[i]);
}

const double* Softmax::weigh(std::int64_t first, std::int64_t count, bool is_quick,
                             Totals& totals) {
  scores_->errors(first, count, is_quick, errors_.data());
  add_weights(first, count, totals);
  return errors_.data();
}

QueryBounds Softmax::bounds(std::int64_t lane, const Totals& totals) const {
  const double inverse_sum = inverse_sum_[lane];
  const bool rounds_alike = inverse_sum > 0.5 || totals.tied[lane] > 0.125;
  // Each weight was compared with two others, so half of the tied share is the chance of a tie.
  const double variance =
      totals.variance[lane] + totals.tied[lane] / 2 * s_.rounding * s_.rounding / 3;
  // A score that is off by d scales its weight by up to e^d, and the denominator by down to e^-d.
  const double growth = std::exp(2 * (facts_.largest_error[lane] + shared_error_[lane]));
  return {
      .growth = growth,
      .weight_error = totals.error[lane],
      .flushed = strip_.seen[lane] * s_.rules.underflow,
      .lost = totals.lost[lane] + facts_.further_drift[lane] * inverse_sum,
      .shared = (rounds_alike ? s_.rounding : std::sqrt(variance)) + totals.score_error[lane] / 4,
      .rounds_alike = rounds_alike ? 1.0 : 0.0,
      .truncation = facts_.terms[lane] * s_.rules.epsilon / 2,
      .per_noise = inverse_sum * std::sqrt(weight_squares_[lane] / totals.noise_squares[lane]),
      .per_chunk = key_chunk / strip_.seen[lane]};
}

// Huge scores err too much to bound their weights. But a key that leads by more than those errors
// has all the weight in any kernel, provided that its own exponential stays in range. A kernel
// may take that of fma(score, c, -max * c), whose exponent is the rounding error of max * c:
// under 1 for a score of up to 2^22, and zero for a power of two.
std::optional<std::int64_t> Softmax::lone_leader(std::int64_t lane) const {
  const double error = facts_.largest_seen_error[lane];
  if (!(error > 1 && lead_[lane] > 2 * error + 300) || is_open(lane) || is_nan(lane)) return {};
  std::int64_t key = strip_.first_key;
  while (weights(key)[lane] == 0) ++key;
  const bool stays_in_range = std::abs(top_[lane]) <= 0x1p22 ||
                              (is_power_of_two(attention_.operands.scale) &&
                               is_power_of_two(top_[lane]) && scores_->is_exact(lane, key));
  return stays_in_range ? std::optional(key) : std::nullopt;
}

}  // namespace halfcheck::attention
