#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "selftest/machine.hpp"

// What the variants of attention and of paged attention share.
namespace halfcheck {

// Each leaves the output right.
enum class LseFault : std::uint8_t {
  none,
  base_two,
  narrow,
  narrow_max,
  narrow_log,
  max_alone,
  max_unscaled,
  first_split,
  queries_before_heads,
};

struct AttentionSwitches {
  Arithmetic math;
  std::int64_t tile = 64;  // Keys in each step of the online softmax; 0 for all.
  bool goes_backward = false;
  bool scales_q = false;
  bool folds_scale = false;       // Into one multiply-add before exp2.
  bool normalises_first = false;  // By the sum so far.
  bool sums_rounded = false;
  float max_slack = 0;      // The maximum is kept until a score passes it by this much.
  std::int64_t splits = 1;  // Of the keys, merged by their log-sum-exp.
  Narrow probabilities = Narrow::dtype;
  bool gives_lse = false;  // Most faults must show in the output, as a kernel need have no lse.

  Narrow scores = Narrow::none;
  Narrow scale = Narrow::none;
  Narrow scaled_q = Narrow::none;
  Narrow exponents = Narrow::none;
  Narrow rescale = Narrow::none;
  Narrow dividend = Narrow::none;
  Narrow reciprocal = Narrow::none;
  Narrow split_outputs = Narrow::none;
  Narrow split_logs = Narrow::none;
  float least_weight = 0;
  Narrow running_output = Narrow::none;
  Narrow running_sum = Narrow::none;
  float first_max = -INFINITY;
  bool is_unshifted = false;
  bool keeps_old_output = false;  // In place of rescaling it.
  bool keeps_old_sum = false;
  int mask_shift = 0;
  bool masks_bottom_right = false;
  bool masks_softly = false;  // With -50,000.
  bool pads_with_zero_scores = false;
  bool loses_last_tile = false;
  std::int64_t most_keys = INT64_MAX;
  bool cycles_heads = false;
  bool ignores_scale = false;
  LseFault lse = LseFault::none;
};

// One query's online softmax. `fold` is what the scores still have to be multiplied by.
class Query {
 public:
  Query(const Machine& machine, const AttentionSwitches& switches, std::int64_t dim, float fold)
      : machine_(machine), s_(switches), fold_(fold), top_(switches.first_max), out_(dim) {}

  // `columns` holds panels of v's columns, from the tile's first key on.
  void add_tile(Floats& scores, LaneSpan columns, std::int64_t stride) {
    float top = top_;
    for (const float score : scores) top = score > top ? score : top;
    if (top < top_ + s_.max_slack) top = top_;
    if (s_.is_unshifted) top = top_ = 0;
    const float rescale =
        top == top_ ? 1 : machine_.narrow(machine_.exp((top_ - top) * fold_), s_.rescale);
    top_ = top;
    for (float& score : scores) score = weight(score);
    const float old_sum = sum_ * (s_.keeps_old_sum ? 1 : rescale);
    sum_ = old_sum + machine_.sum(scores);
    for (float& p : scores) {
      p = machine_.narrow(s_.normalises_first ? machine_.divide(p, sum_) : p, s_.probabilities);
    }
    if (s_.sums_rounded) sum_ = old_sum + machine_.sum(scores);
    sum_ = machine_.narrow(sum_, s_.running_sum);
    const float kept = s_.normalises_first   ? machine_.divide(old_sum, sum_)
                       : s_.keeps_old_output ? 1
                                             : rescale;
    Lanes more{};
    constexpr std::size_t lanes = more.size();
    for (std::size_t col = 0; col < out_.size(); ++col) {
      if (col % lanes == 0)
        more = machine_.dot(scores, columns.subspan(col / lanes * stride, scores.size()));
      out_[col] = machine_.narrow(out_[col] * kept + more[col % lanes], s_.running_output);
    }
  }

  void add_zero_scores(std::int64_t count) { sum_ += static_cast<float>(count) * weight(0); }

  float output(std::int64_t col) const {
    if (s_.reciprocal != Narrow::none) return out_[col] * machine_.narrow(1 / sum_, s_.reciprocal);
    return s_.normalises_first ? out_[col]
                               : machine_.divide(machine_.narrow(out_[col], s_.dividend), sum_);
  }

  float log_sum() const {
    return machine_.narrow(top_ * fold_ + machine_.log(sum_), s_.split_logs);
  }

  float lse() const {
    switch (s_.lse) {
      case LseFault::max_alone: return top_ * fold_;
      case LseFault::max_unscaled: return top_ + machine_.log(sum_);
      case LseFault::narrow_max: return machine_.narrow(top_, Narrow::half) + machine_.log(sum_);
      case LseFault::narrow_log: return top_ + machine_.narrow(machine_.log(sum_), Narrow::half);
      default: return log_sum();
    }
  }

 private:
  float weight(float score) const {
    if (s_.folds_scale) {
      const float factor = fold_ * std::numbers::log2e_v<float>;
      return machine_.exp2(std::fma(score, factor, -top_ * factor));
    }
    const float p = machine_.exp(machine_.narrow(score - top_, s_.exponents));
    return p < s_.least_weight ? 0 : p;
  }

  const Machine& machine_;
  const AttentionSwitches& s_;
  float fold_;
  float top_;
  float sum_ = 0;
  Floats out_;
};

inline float attention_scale(const Machine& machine, const Problem& problem,
                             const AttentionSwitches& switches) {
  const bool is_given = problem.has("scale") && !switches.ignores_scale;
  return machine.narrow(is_given ? static_cast<float>(problem.real("scale"))
                                 : machine.rsqrt(static_cast<float>(problem.integer("dim"))),
                        switches.scale);
}

// Appends a query's output to `out`, and returns its lse.
inline float merge_splits(const Machine& machine, const AttentionSwitches& switches,
                          const std::vector<Query>& splits, std::int64_t dim, Floats& out) {
  if (splits.size() == 1) {
    for (std::int64_t col = 0; col < dim; ++col) out.push_back(splits[0].output(col));
    return splits[0].lse();
  }
  Floats shares;
  for (const Query& split : splits) shares.push_back(split.log_sum());
  const float top = std::ranges::max(shares);
  for (float& share : shares) share = machine.exp(share - top);
  const float total = machine.sum(shares);
  Floats parts(splits.size());
  for (std::int64_t col = 0; col < dim; ++col) {
    for (std::size_t i = 0; i < splits.size(); ++i) {
      parts[i] = machine.narrow(splits[i].output(col), switches.split_outputs);
    }
    out.push_back(machine.divide(machine.dot(shares, parts), total));
  }
  return switches.lse == LseFault::first_split ? splits[0].lse() : top + machine.log(total);
}

}  // namespace halfcheck
