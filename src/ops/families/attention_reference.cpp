#include "bounds/vector_exp.hpp"
#include "ops/families/attention.hpp"
#include "ops/families/attention_addends.hpp"
#include "ops/families/attention_bounds.hpp"
#include "support/parallel.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

using namespace attention;

// One value for each query of a block.
using Lanes = std::array<double, widest_strip>;

constexpr std::int64_t key_chunk = 64;

HALFCHECK_VECTORISED
void add_to(const double* x, std::int64_t size, double* totals) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) totals[i] += x[i];
}

// Attends for a few consecutive queries of one head. Each query is one column of every strip.
class Block {
 public:
  explicit Block(const Setting& setting)
      : s_(setting),
        width_(strip_width(s_.q_len)),
        queries_(s_.dim * width_),
        query_magnitudes_(s_.dim * width_),
        weights_((s_.kv_len + 2) * width_),
        errors_(key_chunk * width_),
        variances_(key_chunk * width_),
        sums_(4 * s_.dim * width_),
        scratch_(std::max(std::min(key_chunk, s_.kv_len), width_) * s_.dim) {}

  void expect(const Memory& memory, std::int64_t head, std::int64_t first, Results& results) {
    memory_ = &memory;
    first_ = first;
    count_ = std::min(width_, s_.q_len - first);
    keys_ = seen_by(count_ - 1);
    const std::int64_t start = (head * s_.q_len + first) * s_.dim;
    load_queries(start);
    multiply({memory.keys.data(), keys_, s_.dim, s_.dim, 1}, queries_.data(), width_, weights(0),
             Into::replace);
    softmax();
    if (s_.is_loose()) leave_out_zero_terms();
    // Norms bound m cheaply. Its true value matters only to an output that is close to failing.
    const bool tries_norms = s_.output != nullptr && !s_.is_loose();
    if (tries_norms) estimate(false);
    if (!tries_norms || !passes_with_exact_scores(start)) estimate(true);
    results.seek(start);
    for (std::int64_t lane = 0; lane < count_; ++lane) {
      results.push_each(s_.dim, [&](std::int64_t col) { return found(lane, col); });
    }
  }

 private:
  // Each weight is relative to the query's largest until it is multiplied by `inverse_sum`.
  struct Rows {
    Lanes seen, norm, inverse_sum, shared_error, nan;
    Lanes weight_squares;
    Lanes score_error;     // As a share of m.
    Lanes terms;           // At least the keys whose weight may be nonzero.
    Lanes largest_m;       // Among those keys.
    Lanes largest_seen_m;  // Among all.
  };
  struct Totals {
    Lanes error, variance, lost, tied, score_error, noise_squares;
  };

  std::int64_t seen_by(std::int64_t lane) const {
    return s_.is_causal ? std::min(first_ + lane + 1, s_.kv_len) : s_.kv_len;
  }
  // Two rows of zeros come before the first key's.
  double* weights(std::int64_t key) { return weights_.data() + (key + 2) * width_; }
  double* sums(std::int64_t which) { return sums_.data() + which * s_.dim * width_; }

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

  void load_queries(std::int64_t start) {
    s_.problem.input("q").read(start, std::span(scratch_).first(count_ * s_.dim));
    rows_ = {};
    double key_norm = 0;
    for (std::int64_t lane = 0, key = 0; lane < width_; ++lane) {
      const std::int64_t row = std::min(lane, count_ - 1);
      const double* query = &scratch_[row * s_.dim];
      for (std::int64_t i = 0; i < s_.dim; ++i) queries_.data()[i * width_ + lane] = query[i];
      for (; key < seen_by(row); ++key) key_norm = std::max(key_norm, memory_->key_norms[key]);
      rows_.seen[lane] = static_cast<double>(seen_by(row));
      rows_.norm[lane] = norm_of(query, s_.dim, s_.format);
      rows_.largest_m[lane] = rows_.norm[lane] * key_norm;
    }
    rows_.score_error.fill(s_.score_error(static_cast<double>(s_.dim)));
    rows_.terms = rows_.seen;
    rows_.largest_seen_m = rows_.largest_m;
  }

  // Under a loose contract each term of a sum costs so much that another pass over the keys pays.
  // A zero in a query adds nothing to a score. A key that softmax() gave no weight lies 300 below
  // the maximum, and f32's exp is zero from -104, so it has none in any kernel whose two scores
  // each err by less than half the difference.
  void leave_out_zero_terms() {
    constexpr double harmless_score_error = 95;
    if (memory_->has_special_key) return;
    const std::size_t size = s_.dim * width_;
    aligned_magnitudes({queries_.data(), size}, s_.format, query_magnitudes_.data());
    for (std::int64_t lane = 0; lane < width_; ++lane) {
      double products = 0;
      for (std::int64_t i = 0; i < s_.dim; ++i)
        products += queries_[i * width_ + lane] != 0 ? 1 : 0;
      rows_.score_error[lane] = s_.score_error(products);
    }
    rows_.terms = rows_.largest_m = rows_.largest_seen_m = {};
    for (std::int64_t key = 0; key < keys_; ++key) {
      if (key % key_chunk == 0) find_score_magnitudes(key, std::min(key_chunk, keys_ - key));
      for (std::int64_t lane = 0; lane < width_; ++lane) {
        if (static_cast<double>(key) >= rows_.seen[lane]) continue;
        const double m = errors_[key % key_chunk * width_ + lane];
        rows_.largest_seen_m[lane] = larger(m, rows_.largest_seen_m[lane]);
        const double score_error = rows_.score_error[lane] * std::abs(s_.scale) * m;
        if (weights(key)[lane] == 0 && score_error < harmless_score_error) continue;
        rows_.terms[lane] += 1;
        rows_.largest_m[lane] = larger(m, rows_.largest_m[lane]);
      }
    }
  }

  HALFCHECK_VECTORISED
  void softmax() {
    const double scale = s_.scale;
    const std::int64_t width = width_;
    Lanes top;
    Lanes sum{};
    Lanes squares{};
    Lanes nan{};
    top.fill(-infinity);
    for (std::int64_t key = 0; key < keys_; ++key) {
      double* row = weights(key);
      const auto place = static_cast<double>(key);
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        const double score = row[i] * scale;
        row[i] = place < rows_.seen[i] ? score : -infinity;
        top[i] = larger(top[i], row[i]);
        nan[i] = row[i] < infinity ? nan[i] : 1;
      }
    }
    for (std::int64_t key = 0; key < keys_; ++key) {
      double* row = weights(key);
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        // Far below what f32 holds, a weight is zero, so that its square is not subnormal.
        const double x = row[i] - top[i];
        row[i] = vector_exp(x < -300 ? -infinity : x);
        sum[i] += row[i];
        squares[i] += row[i] * row[i];
      }
    }
    rows_.nan = nan;
    rows_.weight_squares = squares;
    for (std::int64_t i = 0; i < width; ++i) rows_.inverse_sum[i] = 1 / sum[i];
  }

  // Sets errors_ to m for each key of a chunk, but for the scale.
  void find_score_magnitudes(std::int64_t first, std::int64_t count) {
    aligned_magnitudes(memory_->keys.subspan(first * s_.dim, count * s_.dim), s_.format,
                       scratch_.data());
    multiply({scratch_.data(), count, s_.dim, s_.dim, 1}, query_magnitudes_.data(), width_,
             errors_.data(), Into::replace);
  }

  // Sets errors_ to pairs of w and the square of the weight's noise.
  HALFCHECK_VECTORISED
  void weigh(std::int64_t first, std::int64_t count, bool is_exact, Totals& totals) {
    const std::int64_t width = width_;
    const Weight::Rules rules{s_.rounding, s_.underflow, 2 * s_.format.epsilon()};
    const double alignment = s_.format.min_normal() * s_.rules.epsilon;
    for (std::int64_t key = 0; key < count; ++key) {
      const double* row = weights(first + key);
      double* errors = errors_.data() + key * width;
      double* variances = variances_.data() + key * width;
      const double* m = is_exact ? errors : rows_.norm.data();
      const double per_m = std::abs(s_.scale) * (is_exact ? 1 : memory_->key_norms[first + key]);
      const double copies = memory_->copies[first + key];
      const auto weigh_lane = [&](std::int64_t i) {
        const Weight weight(rules, row[i], nearest_gap(row[i], row[i - width], row[i - 2 * width]),
                            row[i] * rows_.inverse_sum[i], rows_.score_error[i] * per_m * m[i],
                            rows_.shared_error[i], alignment * rows_.terms[i]);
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

  const double* value_pairs(std::int64_t first, std::int64_t count) {
    if (!memory_->value_pairs.empty()) return &memory_->value_pairs[first * s_.dim];
    pair_values(&memory_->values[first * s_.dim], count, memory_->inverse_largest, s_.format,
                scratch_.data());
    return scratch_.data();
  }

  // Sum 0 is of p v, 2 of its running totals, and 3 the largest of those. Sum 1 holds pairs of
  // w |v| and noise^2 v^2.
  void estimate(bool is_exact) {
    const std::size_t size = s_.dim * width_;
    if (is_exact) aligned_magnitudes({queries_.data(), size}, s_.format, query_magnitudes_.data());
    for (std::int64_t i = 0; i < width_; ++i) {
      rows_.shared_error[i] = rows_.terms[i] * (s_.rules.epsilon + 3.5 * f32_ulp) +
                              (6 + 3 * std::abs(s_.scale) * rows_.largest_m[i]) * f32_ulp;
    }
    std::fill_n(sums(0), 4 * s_.dim * width_, 0);
    Totals totals{};
    for (std::int64_t first = 0; first < keys_; first += key_chunk) {
      const std::int64_t count = std::min(key_chunk, keys_ - first);
      const double* values = &memory_->values[first * s_.dim];
      if (is_exact) find_score_magnitudes(first, count);
      weigh(first, count, is_exact, totals);
      multiply({values, s_.dim, count, 1, s_.dim}, weights(first), width_, sums(0), Into::add);
      multiply_pairs({value_pairs(first, count), s_.dim, count, 1, s_.dim}, errors_.data(), width_,
                     sums(1));
      add_to(sums(0), s_.dim * width_, sums(2));
      track_peaks(sums(0), s_.dim * width_, sums(3));
    }
    for (std::int64_t lane = 0; lane < count_; ++lane) conclude(lane, totals);
  }

  double worst_score_error(std::int64_t lane) const {
    return rows_.score_error[lane] * std::abs(s_.scale) * rows_.largest_m[lane];
  }

  HALFCHECK_VECTORISED
  void conclude(std::int64_t lane, const Totals& totals) {
    const double raw_score = rows_.largest_seen_m[lane] * std::max(std::abs(s_.scale), 1.0);
    const bool is_open = memory_->has_special_key || !(raw_score < s_.rules.largest);
    const double inverse_sum = rows_.inverse_sum[lane];
    const bool rounds_alike = inverse_sum > 0.5 || totals.tied[lane] > 0.125;
    // Each weight was compared with two others, so half of the tied share is the chance of a tie.
    const double variance =
        totals.variance[lane] + totals.tied[lane] / 2 * s_.rounding * s_.rounding / 3;
    const QueryBounds query{
        // A score that is off by d scales its weight by up to e^d, and the denominator by down to
        // e^-d.
        .growth = std::exp(2 * (worst_score_error(lane) + rows_.shared_error[lane])),
        .weight_error = totals.error[lane],
        .flushed = rows_.seen[lane] * s_.rules.underflow,
        .lost = totals.lost[lane],
        .shared = (rounds_alike ? s_.rounding : std::sqrt(variance)) + totals.score_error[lane] / 4,
        .rounds_alike = rounds_alike ? 1.0 : 0.0,
        .truncation = rows_.terms[lane] * s_.rules.epsilon / 2,
        .per_noise =
            inverse_sum * std::sqrt(rows_.weight_squares[lane] / totals.noise_squares[lane]),
        .per_chunk = key_chunk / rows_.seen[lane]};
    const double chunks = std::ceil(static_cast<double>(keys_) / key_chunk);
    // The pairs' own roundings are made up for.
    const double per_pair = (1 + (rows_.seen[lane] + 2) * f32_ulp) / (pair_unit * pair_unit);
    const std::int64_t dim = s_.dim;
    const std::int64_t width = width_;
    const std::array<double*, 4> places = {sums(0) + lane, sums(1) + lane, sums(2) + lane,
                                           sums(3) + lane};
    const double* const largest_values = memory_->largest_values.data();
    const Setting setting = s_;
    const double most = is_open ? -1 : s_.rules.largest * inverse_sum;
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
                           .mean = (places[2][at] * inverse_sum - value / 2) / chunks,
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
    if (!is_open && has_lone_leader(lane)) expect_leaders_values(lane);
    add_specials(lane);
    for (std::int64_t col = 0; rows_.nan[lane] != 0 && col < s_.dim; ++col) {
      set_found(lane, col, exact(NAN));
    }
  }

  std::int64_t leader(std::int64_t lane) {
    std::int64_t key = 0;
    while (weights(key)[lane] == 0) ++key;
    return key;
  }

  // Huge scores err too much to bound their weights. But a key that leads by more than those errors
  // has all the weight in any kernel, provided that its own exponential stays in range. A kernel
  // may take that of fma(score, c, -max * c), whose exponent is the rounding error of max * c:
  // under 1 for a score of up to 2^22, and zero for a power of two.
  bool has_lone_leader(std::int64_t lane) {
    const double error = rows_.score_error[lane] * std::abs(s_.scale) * rows_.largest_seen_m[lane];
    if (!(error > 1 && rows_.inverse_sum[lane] == 1 && rows_.nan[lane] == 0)) return false;
    std::vector<double> query(s_.dim);
    for (std::int64_t i = 0; i < s_.dim; ++i) query[i] = queries_[i * width_ + lane];
    const auto score_of = [&](std::int64_t key) {
      Sum score;
      score.add_products(query, memory_->keys.subspan(key * s_.dim, s_.dim), s_.format);
      return score;
    };
    const std::int64_t first = leader(lane);
    const Sum top = score_of(first);
    for (std::int64_t key = 0; key < seen_by(lane); ++key) {
      const double lead = s_.scale * (top.value - score_of(key).value);
      if (key != first && !(lead > 2 * error + 300)) return false;
    }
    return std::abs(s_.scale * top.value) <= 0x1p22 ||
           (is_power_of_two(s_.scale) && is_power_of_two(top.value) &&
            top.total(s_.rules).error == 0);
  }

  // The weight may be rounded, and then multiplied, added to zero and divided out again.
  void expect_leaders_values(std::int64_t lane) {
    const double share = s_.rounding + 2 * s_.rules.epsilon + 8 * f32_ulp;
    const double* const values = &memory_->values[leader(lane) * s_.dim];
    for (std::int64_t col = 0; col < s_.dim; ++col) {
      if (4 * memory_->largest_values[col] > s_.rules.largest) continue;
      set_found(lane, col, {values[col], share * std::abs(values[col]) + 4 * s_.rules.underflow});
    }
  }

  // A NaN or infinite value decides its column, unless its weight is masked or may underflow.
  void add_specials(std::int64_t lane) {
    for (const auto& [key, col, value] : memory_->specials) {
      const bool counts =
          key < keys_ && weights(key)[lane] * rows_.inverse_sum[lane] > 4 * s_.underflow;
      const Estimate rest = found(lane, col);
      const double total = rest.value + value;
      set_found(lane, col, counts && !rest.is_unjudged() ? exact(total) : unjudged(total));
    }
  }

  // Whether each output would pass even if scores were allowed no error of their own.
  HALFCHECK_VECTORISED
  bool passes_with_exact_scores(std::int64_t start) {
    s_.output->read(start, std::span(scratch_).first(count_ * s_.dim));
    const std::int64_t dim = s_.dim;
    const FloatFormat format = s_.format;
    double doubts = 0;
    for (std::int64_t lane = 0; lane < count_; ++lane) {
      const double rest = s_.rounding + rows_.shared_error[lane];
      const double share = rest / (rest + worst_score_error(lane));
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
  std::int64_t width_;
  AlignedValues queries_;
  AlignedValues query_magnitudes_;
  AlignedValues weights_;
  AlignedValues errors_;
  AlignedValues variances_;
  AlignedValues sums_;
  std::vector<double> scratch_;
  const Memory* memory_ = nullptr;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
  std::int64_t keys_ = 0;
  Rows rows_{};
};

}  // namespace

void expect_attention(const Problem& problem, Expectation& expect) {
  const std::int64_t size = problem.input("q").size();
  if (size == 0) return;
  const Setting setting(problem, expect);
  if (setting.kv_len == 0) {
    return expect.rows(size, 1, 0, [](std::int64_t, Results& results) { results.push(exact(0)); });
  }
  expect.offer_addends([&problem, epsilon = setting.rules.epsilon](std::int64_t index) {
    return output_addends(problem, index, epsilon);
  });
  const std::int64_t group = problem.integer("heads") / problem.integer("kv_heads");
  const std::int64_t heads = size / (setting.q_len * setting.dim);
  std::vector<Memory> memories(heads / group);
  parallel_for(heads / group,
               [&](std::int64_t head) { memories[head] = memory_of(setting, head); });

  const std::int64_t width = strip_width(setting.q_len);
  const std::int64_t per_head = (setting.q_len + width - 1) / width;
  const std::int64_t blocks = heads * per_head;
  const std::int64_t parts =
      std::min<std::int64_t>(blocks, std::clamp<std::int64_t>(blocks / 8, 16, 1024));
  expect.parts(parts, [&](std::int64_t part, Results& results) {
    Block block(setting);
    for (std::int64_t i = blocks * part / parts; i < blocks * (part + 1) / parts; ++i) {
      block.expect(memories[i / per_head / group], i / per_head, i % per_head * width, results);
    }
  });
}

}  // namespace halfcheck
