#include <numbers>
#include <utility>

#include "judge/element_rule.hpp"
#include "judge/sum.hpp"
#include "ops/common/strip_product.hpp"
#include "ops/common/vector_exp.hpp"
#include "ops/families/attention.hpp"
#include "support/parallel.hpp"
#include "support/vectorised.hpp"

// An output is o = sum(p v), over the n keys that its query sees. Let u be the accumulator's
// epsilon, and h half the dtype's.
//
// Worst case. If each weight p is off by at most w, in the numerator, the denominator or both, o is
// off by at most (sum(w |v|) + |o| sum(w)), over the least that the denominator can shrink to.
// As a share of p, w is the sum of:
//   (dim + 8) u m    the score, where m = |scale| sum|q k|: its sum, a scale that is rounded and
//                    applied to q, k or the score (5), and a base-2 exponent taken from it (3);
//   3 u max(m)       the same for the maximum, which tiles need not agree on;
//   (2.5 + 2.2 |x|)  ulp for exp(x), x being the score less the maximum, and for that subtraction;
//   n u              the sum; 3.5 n ulp for rescaling it at every key; 3.5 ulp for the division;
//   h                rounding to the dtype, or as much of p as underflow there can take.
//
// Statistics. Truncating adds lose n u / 2 of the running total, and weights that underflow are
// lost: that is drift. Other roundings of p are noise. But equal weights round alike, as does one
// that is close to 1, so in such a row they are drift.
namespace halfcheck {
namespace {

// One value for each query of a block.
using Lanes = std::array<double, widest_strip>;

constexpr std::int64_t key_chunk = 64;

// One head's keys and values in f64.
struct Memory {
  struct Special {
    std::int64_t key;
    std::int64_t col;
    double value;
  };

  std::vector<double> keys;
  std::vector<double> values;  // With zeros for the specials.
  std::vector<double> key_norms;
  std::vector<double> largest_values;  // Of each column.
  std::vector<Special> specials;
  bool has_special_key = false;
};

struct Setting {
  Setting(const Problem& attention, const Expectation& expect)
      : problem(attention),
        output(expect.output()),
        format(format_of(problem.dtype)),
        rules(expect.contract()),
        q_len(problem.integer("q_len")),
        kv_len(problem.integer("kv_len")),
        dim(problem.integer("dim")),
        is_causal(problem.flag("is_causal")),
        scale(to_real(problem.kernel_value("scale").value_or(Value()))),
        narrowing(format.fraction_bits > rules.operands.fraction_bits ? 2 * rules.operands.epsilon()
                                                                      : 0),
        score_error(static_cast<double>(dim) * rules.epsilon + 8 * f32_ulp + narrowing),
        rounding(format.epsilon() / 2 + narrowing),
        underflow(std::max(
            expect.contract().flush_to_zero ? format.min_normal() : format.min_subnormal() / 2,
            rules.underflow)) {}

  const Problem& problem;
  const Tensor* output;
  FloatFormat format;
  SumRules rules;
  std::int64_t q_len;
  std::int64_t kv_len;
  std::int64_t dim;
  bool is_causal;
  double scale;
  double narrowing;    // Of both factors of a product, where the contract allows it.
  double score_error;  // As a share of m.
  double rounding;     // Of a weight, as a share of it.
  double underflow;    // The most that a weight can lose below the normal range.
};

double aligned_or_zero(double x, const FloatFormat& format) {
  const double aligned = Sum::aligned(x, format);
  return x != 0 ? aligned : 0;
}

HALFCHECK_VECTORISED
double norm_of(const double* x, std::int64_t size, const FloatFormat format) {
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t i = 0; i < size; ++i) {
    squares += aligned_or_zero(x[i], format) * aligned_or_zero(x[i], format);
  }
  return std::sqrt(squares);
}

HALFCHECK_VECTORISED
void magnitudes_of(const double* x, std::int64_t size, const FloatFormat format, double* out) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) out[i] = aligned_or_zero(x[i], format);
}

HALFCHECK_VECTORISED
void square_each(double* x, std::int64_t size) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) x[i] *= x[i];
}

Memory memory_of(const Setting& setting, std::int64_t head) {
  const std::int64_t dim = setting.dim;
  const std::int64_t size = setting.kv_len * dim;
  Memory memory{std::vector<double>(size), std::vector<double>(size),
                std::vector<double>(setting.kv_len), std::vector<double>(dim)};
  setting.problem.input("k").read(head * size, memory.keys);
  setting.problem.input("v").read(head * size, memory.values);
  for (std::int64_t key = 0; key < setting.kv_len; ++key) {
    memory.key_norms[key] = norm_of(&memory.keys[key * dim], dim, setting.format);
    memory.has_special_key |= !std::isfinite(memory.key_norms[key]);
    for (std::int64_t col = 0; col < dim; ++col) {
      double& value = memory.values[key * dim + col];
      if (!std::isfinite(value)) memory.specials.push_back({key, col, std::exchange(value, 0)});
      memory.largest_values[col] = std::max(memory.largest_values[col], std::abs(value));
    }
  }
  return memory;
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
        scratch_(std::max(std::min(key_chunk, s_.kv_len), width_) * s_.dim),
        found_(width_ * s_.dim) {}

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
    // Norms bound m cheaply. Its true value matters only to an output that is close to failing.
    if (s_.output != nullptr) estimate(false);
    if (s_.output == nullptr || !passes_with_exact_scores(start)) estimate(true);
    results.seek(start);
    for (std::int64_t i = 0; i < count_ * s_.dim; ++i) results.push(found_[i]);
  }

 private:
  // Each weight is relative to the query's largest until it is multiplied by `inverse_sum`.
  struct Rows {
    Lanes seen, norm, largest_m, inverse_sum, shared_error, nan;
  };
  struct Totals {
    Lanes error, lost, tied, score_error;
  };

  std::int64_t seen_by(std::int64_t lane) const {
    return s_.is_causal ? std::min(first_ + lane + 1, s_.kv_len) : s_.kv_len;
  }
  // Two rows of zeros come before the first key's.
  double* weights(std::int64_t key) { return weights_.data() + (key + 2) * width_; }
  double* sums(std::int64_t which) { return sums_.data() + which * s_.dim * width_; }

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
  }

  HALFCHECK_VECTORISED
  void softmax() {
    const double scale = s_.scale;
    const std::int64_t width = width_;
    Lanes top;
    Lanes sum{};
    Lanes nan{};
    top.fill(-infinity);
    for (std::int64_t key = 0; key < keys_; ++key) {
      double* row = weights(key);
      const auto place = static_cast<double>(key);
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        const double score = row[i] * scale;
        row[i] = place < rows_.seen[i] ? score : -infinity;
        top[i] = std::max(top[i], row[i]);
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
      }
    }
    rows_.nan = nan;
    for (std::int64_t i = 0; i < width; ++i) rows_.inverse_sum[i] = 1 / sum[i];
  }

  // Sets errors_ to m for each key of a chunk, but for the scale.
  HALFCHECK_VECTORISED
  void score_magnitudes(std::int64_t first, std::int64_t count, bool is_exact) {
    double* m = errors_.data();
    if (is_exact) {
      magnitudes_of(&memory_->keys[first * s_.dim], count * s_.dim, s_.format, scratch_.data());
      multiply({scratch_.data(), count, s_.dim, s_.dim, 1}, query_magnitudes_.data(), width_, m,
               Into::replace);
      return;
    }
    const std::int64_t width = width_;
    for (std::int64_t key = 0; key < count; ++key) {
      const double norm = memory_->key_norms[first + key];
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) m[key * width + i] = norm * rows_.norm[i];
    }
  }

  // Turns errors_ into w, and sets variances_ to the square of each weight's noise.
  HALFCHECK_VECTORISED
  void weigh(std::int64_t first, std::int64_t count, Totals& totals) {
    const std::int64_t width = width_;
    const double per_m = s_.score_error * std::abs(s_.scale);
    const double rounding = s_.rounding;
    const double underflow = s_.underflow;
    const double alignment = s_.format.min_normal() * s_.rules.epsilon;
    const double tie = 2 * s_.format.epsilon();
    for (std::int64_t key = 0; key < count; ++key) {
      const double* row = weights(first + key);
      double* errors = errors_.data() + key * width;
      double* variances = variances_.data() + key * width;
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) {
        const double p = row[i] * rows_.inverse_sum[i];
        const double score_error = p * per_m * errors[i];
        // |x| is at most ln 2 times the binades that the weight is below 1.
        const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(row[i]) >> 52 |
                                                  std::bit_cast<std::uint64_t>(0x1p52));
        const double exp_error = 2.2 * std::numbers::ln2 * f32_ulp * (0x1p52 + 1023 - binade);
        const double rounded = std::max(p * rounding, std::min(p, underflow));
        const double aligned = std::min(p, alignment * rows_.seen[i]);
        errors[i] = rounded + aligned + score_error + p * (exp_error + rows_.shared_error[i]);
        const double noise = rounded / std::numbers::sqrt3 + score_error / 4 + p * exp_error;
        variances[i] = noise * noise;
        const double gap =
            std::min(std::abs(row[i] - row[i - width]), std::abs(row[i] - row[i - 2 * width]));
        totals.error[i] += errors[i];
        totals.lost[i] += p < 4 * underflow ? rounded : 0;
        totals.tied[i] += gap < tie * row[i] ? p : 0;
        totals.score_error[i] += score_error;
      }
    }
  }

  HALFCHECK_VECTORISED
  void track_peaks() {
    const double* running = sums(0);
    double* peaks = sums(3);
    const std::int64_t size = s_.dim * width_;
#pragma omp simd
    for (std::int64_t i = 0; i < size; ++i) peaks[i] = std::max(peaks[i], std::abs(running[i]));
  }

  // Sums 0 to 3 are of p v, w |v| and noise^2 v^2, and the largest running total of the first.
  void estimate(bool is_exact) {
    if (is_exact)
      magnitudes_of(queries_.data(), s_.dim * width_, s_.format, query_magnitudes_.data());
    for (std::int64_t i = 0; i < width_; ++i) {
      rows_.shared_error[i] = rows_.seen[i] * (s_.rules.epsilon + 3.5 * f32_ulp) +
                              (6 + 3 * std::abs(s_.scale) * rows_.largest_m[i]) * f32_ulp;
    }
    std::fill_n(sums(0), 4 * s_.dim * width_, 0);
    Totals totals{};
    for (std::int64_t first = 0; first < keys_; first += key_chunk) {
      const std::int64_t count = std::min(key_chunk, keys_ - first);
      const double* values = &memory_->values[first * s_.dim];
      const MatrixView derived{scratch_.data(), s_.dim, count, 1, s_.dim};
      score_magnitudes(first, count, is_exact);
      weigh(first, count, totals);
      multiply({values, s_.dim, count, 1, s_.dim}, weights(first), width_, sums(0), Into::add);
      magnitudes_of(values, count * s_.dim, s_.format, scratch_.data());
      multiply(derived, errors_.data(), width_, sums(1), Into::add);
      square_each(scratch_.data(), count * s_.dim);
      multiply(derived, variances_.data(), width_, sums(2), Into::add);
      track_peaks();
    }
    for (std::int64_t lane = 0; lane < count_; ++lane) conclude(lane, totals);
  }

  double worst_score_error(std::int64_t lane) const {
    return s_.score_error * std::abs(s_.scale) * rows_.largest_m[lane];
  }

  void conclude(std::int64_t lane, const Totals& totals) {
    const std::span<Estimate> row = std::span(found_).subspan(lane * s_.dim, s_.dim);
    const double raw_score = rows_.largest_m[lane] * std::max(std::abs(s_.scale), 1.0);
    const bool is_open = memory_->has_special_key || !(raw_score < s_.rules.largest);
    // A score that is off by d scales its weight by up to e^d, and the denominator by down to e^-d.
    const double growth = std::exp(2 * (worst_score_error(lane) + rows_.shared_error[lane]));
    const double inverse_sum = rows_.inverse_sum[lane];
    const bool rounds_alike = inverse_sum > 0.5 || totals.tied[lane] > 0.125;
    const double truncation = rows_.seen[lane] * s_.rules.epsilon / 2;
    const double shared = (rounds_alike ? s_.rounding : s_.rounding / std::numbers::sqrt3) +
                          totals.score_error[lane] / 4;
    const double flushed = rows_.seen[lane] * s_.rules.underflow;
    for (std::int64_t col = 0; col < s_.dim; ++col) {
      const std::int64_t at = col * width_ + lane;
      const double value = sums(0)[at] * inverse_sum;
      const double largest = memory_->largest_values[col];
      const double size = std::abs(value);
      const double error = growth * (sums(1)[at] + size * totals.error[lane]) + flushed;
      const double own = std::sqrt(sums(2)[at]);
      const double steady = truncation * sums(3)[at] * inverse_sum + 6 * f32_ulp * size + flushed +
                            totals.lost[lane] * (largest + size) + s_.narrowing * size;
      // In another order the running total is a random walk, whose steps `own` also measures.
      const double walk = truncation * own * std::numbers::sqrt3 / s_.rounding / 2;
      const double spread = std::sqrt(own * own + shared * shared * size * size);
      const double drift = steady + (rounds_alike ? shared * size + 2 * own : 0);
      row[col] = {value, error, std::min(drift, error),
                  std::min(walk, error) + (rounds_alike ? 0 : spread)};
      if (is_open || !(error < infinity) || largest > s_.rules.largest * inverse_sum) {
        row[col] = unjudged(value);
      }
    }
    add_specials(lane, row);
    if (rows_.nan[lane] != 0) std::ranges::fill(row, exact(NAN));
  }

  // A NaN or infinite value decides its column, unless its weight is masked or may underflow.
  void add_specials(std::int64_t lane, std::span<Estimate> row) {
    for (const auto& [key, col, value] : memory_->specials) {
      const bool counts =
          key < keys_ && weights(key)[lane] * rows_.inverse_sum[lane] > 4 * s_.underflow;
      const double total = row[col].value + value;
      row[col] = counts && !row[col].is_unjudged() ? exact(total) : unjudged(total);
    }
  }

  // Whether each output would pass even if scores were allowed no error of their own.
  bool passes_with_exact_scores(std::int64_t start) {
    s_.output->read(start, std::span(scratch_).first(count_ * s_.dim));
    for (std::int64_t lane = 0; lane < count_; ++lane) {
      const double rest = s_.rounding + rows_.shared_error[lane];
      const double share = rest / (rest + worst_score_error(lane));
      for (std::int64_t i = lane * s_.dim; i < (lane + 1) * s_.dim; ++i) {
        const double reach = ElementRule::rounding_reach(found_[i].value, scratch_[i], s_.format);
        if (!(std::abs(scratch_[i] - found_[i].value) <= reach + share * found_[i].error))
          return false;
      }
    }
    return true;
  }

  const Setting& s_;
  std::int64_t width_;
  Strip queries_;
  Strip query_magnitudes_;
  Strip weights_;
  Strip errors_;
  Strip variances_;
  Strip sums_;
  std::vector<double> scratch_;
  std::vector<Estimate> found_;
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
