#pragma once

#include "bounds/attention/scores.hpp"
#include "bounds/attention/weight_bounds.hpp"

namespace halfcheck::attention {

// The weights of a block of queries, and their errors. Each weight is relative to its query's
// largest until it is multiplied by inverse_sum().
class Softmax {
 public:
  Softmax(const Attention& attention, std::int64_t width);
  Softmax(const Softmax&) = delete;
  Softmax& operator=(const Softmax&) = delete;

  void load(const Attention::Queries& queries);

  const Strip& strip() const { return strip_; }
  const ScoreFacts& facts() const { return facts_; }
  bool has_quick_errors() const { return scores_->has_quick_errors(); }

  // A strip with a row for each key from `key` on.
  const double* weights(std::int64_t key) const { return weights_.data() + place(key); }
  double inverse_sum(std::int64_t lane) const { return inverse_sum_[lane]; }
  double probability(std::int64_t lane, std::int64_t key) const {
    const bool is_in_strip = strip_.first_key <= key && key < strip_.end_key;
    return is_in_strip ? weights(key)[lane] * inverse_sum_[lane] : 0;
  }
  double top(std::int64_t lane) const { return top_[lane]; }  // The largest score.
  bool is_nan(std::int64_t lane) const { return nan_[lane] != 0; }
  bool is_open(std::int64_t lane) const {
    return facts_.is_open[lane] != 0 || top_[lane] == -infinity;
  }
  // The share of each weight's error that does not depend on its score.
  double shared_error(std::int64_t lane) const { return shared_error_[lane]; }

  // Sums over the keys of what Weight gives.
  struct Totals {
    Lanes error, variance, lost, tied, score_error, noise_squares;
  };
  // Adds up to `key_chunk` keys to the totals. Returns a strip of pairs of w and the square of the
  // weight's noise.
  const double* weigh(std::int64_t first, std::int64_t count, bool is_quick, Totals& totals);
  QueryBounds bounds(std::int64_t lane, const Totals& totals) const;

  // The key that has all the weight in any kernel, if scores err too much to tell otherwise.
  std::optional<std::int64_t> lone_leader(std::int64_t lane) const;

 private:
  // Two rows of zeros come before the first key's.
  std::int64_t place(std::int64_t key) const { return strip_.place(key + 2); }
  Lanes mask_gaps();
  void exponentiate(const Lanes& scales);
  void add_weights(std::int64_t first, std::int64_t count, Totals& totals);

  const Attention& attention_;
  const Setting& s_;
  Strip strip_;
  std::unique_ptr<Scores> scores_;
  AlignedValues weights_;
  AlignedValues errors_;
  AlignedValues variances_;
  ScoreFacts facts_{};
  Lanes top_{}, lead_{}, nan_{}, inverse_sum_{}, weight_squares_{}, shared_error_{};
};

}  // namespace halfcheck::attention
