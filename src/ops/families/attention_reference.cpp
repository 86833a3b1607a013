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
// lost: that is drift. Other roundings of p are noise, in the numerator and in the denominator.
// Copies of a key round alike, so c of them have c times the variance each. Where many weights are
// equal, or one is close to 1, their rounding is drift. Each tile may round its own way then, so it
// scales with the distance that the running total covers.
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
  std::vector<double> copies;           // Of each key: at most the keys that have its norm.
  std::vector<double> largest_values;   // Of each column.
  std::vector<double> inverse_largest;  // Aligned as a factor.
  std::vector<double> value_pairs;      // Kept only if that takes less room than the queries.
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

HALFCHECK_VECTORISED
double norm_of(const double* x, std::int64_t size, const FloatFormat format) {
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (std::int64_t i = 0; i < size; ++i) {
    const double aligned = Sum::aligned(x[i], format);
    squares += x[i] != 0 ? aligned * aligned : 0;
  }
  return std::sqrt(squares);
}

// Sums of w |v| and of noise^2 v^2 need few bits, so they are found together in f32. Each factor is
// scaled so that its natural limit is `pair_unit`, and a nonzero one is raised to where no product
// is subnormal. That only adds to the bound.
constexpr double pair_unit = 0x1p28;

double bound_pair(double size, double square) {
  const auto held = [](double x) { return std::min(0x1p62, std::max(0x1p-62, x)); };
  const double pair = pair_of(held(size * pair_unit), held(square * (pair_unit * pair_unit)));
  return size != 0 ? pair : 0;
}

HALFCHECK_VECTORISED
void pair_values(const double* values, std::int64_t keys, std::span<const double> inverse_largest,
                 const FloatFormat format, double* out) {
  const std::int64_t dim = std::ssize(inverse_largest);
  const auto pair_at = [&](std::int64_t at, std::int64_t col) {
    const double size = Sum::aligned(values[at], format) * inverse_largest[col];
    const double kept = values[at] != 0 ? size : 0;
    return bound_pair(kept, size * size);
  };
  for (std::int64_t start = 0; start < keys * dim; start += dim) {
#pragma omp simd
    for (std::int64_t col = 0; col < dim; ++col) out[start + col] = pair_at(start + col, col);
  }
}

// Unlike std::max it takes values, as a vectorised loop needs.
double larger(double a, double b) { return a < b ? b : a; }

HALFCHECK_VECTORISED
void track_peaks(const double* x, std::int64_t size, double* peaks) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) peaks[i] = larger(peaks[i], std::abs(x[i]));
}

std::vector<double> count_equal(const std::vector<double>& values) {
  std::vector<std::pair<std::uint64_t, std::size_t>> order;
  order.reserve(values.size());
  for (const double x : values) order.emplace_back(std::bit_cast<std::uint64_t>(x), order.size());
  std::ranges::sort(order);
  std::vector<double> counts(values.size());
  for (std::size_t first = 0, end = 0; first < order.size(); first = end) {
    while (end < order.size() && order[end].first == order[first].first) ++end;
    for (std::size_t i = first; i < end; ++i) {
      counts[order[i].second] = static_cast<double>(end - first);
    }
  }
  return counts;
}

Memory memory_of(const Setting& setting, std::int64_t head) {
  const std::int64_t dim = setting.dim;
  const std::int64_t size = setting.kv_len * dim;
  Memory memory{.keys = std::vector<double>(size),
                .values = std::vector<double>(size),
                .key_norms = std::vector<double>(setting.kv_len),
                .largest_values = std::vector<double>(dim)};
  setting.problem.input("k").read(head * size, memory.keys);
  setting.problem.input("v").read(head * size, memory.values);
  for (std::int64_t key = 0; key < setting.kv_len; ++key) {
    memory.key_norms[key] = norm_of(&memory.keys[key * dim], dim, setting.format);
    memory.has_special_key |= !std::isfinite(memory.key_norms[key]);
    double* row = &memory.values[key * dim];
    if (!std::isfinite(norm_of(row, dim, setting.format))) {
      for (std::int64_t col = 0; col < dim; ++col) {
        if (std::isfinite(row[col])) continue;
        memory.specials.push_back({key, col, std::exchange(row[col], 0)});
      }
    }
    track_peaks(row, dim, memory.largest_values.data());
  }
  for (const double largest : memory.largest_values) {
    memory.inverse_largest.push_back(1 / Sum::aligned(largest, setting.format));
  }
  if (setting.q_len >= setting.kv_len) {
    memory.value_pairs.resize(size);
    pair_values(memory.values.data(), setting.kv_len, memory.inverse_largest, setting.format,
                memory.value_pairs.data());
  }
  memory.copies = count_equal(memory.key_norms);
  return memory;
}

// What one weight adds to the bound and the statistics.
struct Weight {
  // The same for all of a problem's weights.
  struct Rules {
    double rounding;
    double underflow;
    double tie;
  };

  // `relative` is the weight beside the largest, and `gap` its distance to a recent one.
  Weight(const Rules& rules, double relative, double gap, double p, double score_share,
         double shared_error, double alignment)
      : score_error(p * score_share) {
    // |x| is at most ln 2 times the binades that the weight is below 1.
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(relative) >> 52 |
                                              std::bit_cast<std::uint64_t>(0x1p52));
    const double exp_error = p * (2.2 * std::numbers::ln2 * f32_ulp) * (0x1p52 + 1023 - binade);
    const double rounded = std::max(p * rules.rounding, std::min(p, rules.underflow));
    error = rounded + std::min(p, alignment) + score_error + exp_error + p * shared_error;
    noise = rounded * std::numbers::inv_sqrt3 + score_error / 4 + exp_error;
    lost = p < 4 * rules.underflow ? rounded : 0;
    tied = gap < rules.tie * relative ? p : 0;
  }

  double score_error;
  double error;
  double noise;
  double lost;
  double tied;
};

double nearest_gap(double x, double a, double b) {
  return std::min(std::abs(x - a), std::abs(x - b));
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
    // Norms bound m cheaply. Its true value matters only to an output that is close to failing.
    if (s_.output != nullptr) estimate(false);
    if (s_.output == nullptr || !passes_with_exact_scores(start)) estimate(true);
    results.seek(start);
    for (std::int64_t lane = 0; lane < count_; ++lane) {
      results.push_each(s_.dim, [&](std::int64_t col) { return found(lane, col); });
    }
  }

 private:
  // Each weight is relative to the query's largest until it is multiplied by `inverse_sum`.
  struct Rows {
    Lanes seen, norm, largest_m, inverse_sum, shared_error, nan;
  };
  struct Totals {
    Lanes error, variance, lost, tied, score_error;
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
      }
    }
    rows_.nan = nan;
    for (std::int64_t i = 0; i < width; ++i) rows_.inverse_sum[i] = 1 / sum[i];
  }

  // Sets errors_ to m for each key of a chunk, but for the scale.
  void find_score_magnitudes(std::int64_t first, std::int64_t count) {
    aligned_magnitudes(std::span(memory_->keys).subspan(first * s_.dim, count * s_.dim), s_.format,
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
      const double* m = is_exact ? errors : rows_.norm.data();
      const double per_m =
          s_.score_error * std::abs(s_.scale) * (is_exact ? 1 : memory_->key_norms[first + key]);
      const double copies = memory_->copies[first + key];
      const auto weigh_lane = [&](std::int64_t i) {
        const Weight weight(rules, row[i], nearest_gap(row[i], row[i - width], row[i - 2 * width]),
                            row[i] * rows_.inverse_sum[i], per_m * m[i], rows_.shared_error[i],
                            alignment * rows_.seen[i]);
        const double variance = copies * weight.noise * weight.noise;
        errors[i] = bound_pair(weight.error, variance);
        totals.error[i] += weight.error;
        totals.variance[i] += variance;
        totals.lost[i] += weight.lost;
        totals.tied[i] += weight.tied;
        totals.score_error[i] += weight.score_error;
      };
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i) weigh_lane(i);
    }
  }

  const double* value_pairs(std::int64_t first, std::int64_t count) {
    if (!memory_->value_pairs.empty()) return &memory_->value_pairs[first * s_.dim];
    pair_values(&memory_->values[first * s_.dim], count, memory_->inverse_largest, s_.format,
                scratch_.data());
    return scratch_.data();
  }

  // Sum 0 is of p v, and 3 its largest running total. Sum 1 holds pairs of w |v| and noise^2 v^2.
  void estimate(bool is_exact) {
    const std::size_t size = s_.dim * width_;
    if (is_exact) aligned_magnitudes({queries_.data(), size}, s_.format, query_magnitudes_.data());
    for (std::int64_t i = 0; i < width_; ++i) {
      rows_.shared_error[i] = rows_.seen[i] * (s_.rules.epsilon + 3.5 * f32_ulp) +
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
      track_peaks(sums(0), s_.dim * width_, sums(3));
    }
    for (std::int64_t lane = 0; lane < count_; ++lane) conclude(lane, totals);
  }

  double worst_score_error(std::int64_t lane) const {
    return s_.score_error * std::abs(s_.scale) * rows_.largest_m[lane];
  }

  HALFCHECK_VECTORISED
  void conclude(std::int64_t lane, const Totals& totals) {
    const double raw_score = rows_.largest_m[lane] * std::max(std::abs(s_.scale), 1.0);
    const bool is_open = memory_->has_special_key || !(raw_score < s_.rules.largest);
    // A score that is off by d scales its weight by up to e^d, and the denominator by down to e^-d.
    const double growth = std::exp(2 * (worst_score_error(lane) + rows_.shared_error[lane]));
    const double inverse_sum = rows_.inverse_sum[lane];
    const bool rounds_alike = inverse_sum > 0.5 || totals.tied[lane] > 0.125;
    const double truncation = rows_.seen[lane] * s_.rules.epsilon / 2;
    // Each weight was compared with two others, so half of the tied share is the chance of a tie.
    const double variance =
        totals.variance[lane] + totals.tied[lane] / 2 * s_.rounding * s_.rounding / 3;
    const double shared =
        (rounds_alike ? s_.rounding : std::sqrt(variance)) + totals.score_error[lane] / 4;
    const double walk_share = truncation * std::numbers::sqrt3 / s_.rounding / 2;
    // The pairs' own roundings are made up for.
    const double per_pair = (1 + (rows_.seen[lane] + 2) * f32_ulp) / (pair_unit * pair_unit);
    const double flushed = rows_.seen[lane] * s_.rules.underflow;
    for (std::int64_t col = 0; col < s_.dim; ++col) {
      const std::int64_t at = col * width_ + lane;
      const double value = sums(0)[at] * inverse_sum;
      const double largest = memory_->largest_values[col];
      const double size = std::abs(value);
      const double unit = Sum::aligned(largest, s_.format) * per_pair;
      const double error =
          growth * (part_of(sums(1)[at], 0) * unit + size * totals.error[lane]) + flushed;
      const double own = std::sqrt(part_of(sums(1)[at], 1)) * unit;
      const double peak = sums(3)[at] * inverse_sum;
      const double steady = truncation * peak + 6 * f32_ulp * size + flushed +
                            totals.lost[lane] * (largest + size) + s_.narrowing * size;
      const double drift = steady + (rounds_alike ? shared * (2 * peak - size) + 2 * own : 0);
      const double spread = std::sqrt(own * own + shared * shared * size * size);
      // In another order the running total is a random walk, whose steps `own` also measures.
      const double noise = std::min(walk_share * own, error) + (rounds_alike ? 0 : spread);
      const bool overflows = !(error < infinity) || largest > s_.rules.largest * inverse_sum;
      set_found(lane, col,
                is_open || overflows ? unjudged(value)
                                     : Estimate{value, error, std::min(drift, error), noise});
    }
    add_specials(lane);
    for (std::int64_t col = 0; rows_.nan[lane] != 0 && col < s_.dim; ++col) {
      set_found(lane, col, exact(NAN));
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
        const double reach = ElementRule::rounding_reach(expected.value, got, format);
        return std::abs(got - expected.value) <= reach + share * expected.error ? 0.0 : 1.0;
      };
#pragma omp simd reduction(+ : doubts)
      for (std::int64_t col = 0; col < dim; ++col) doubts += doubt(col);
    }
    return doubts == 0;
  }

  const Setting& s_;
  std::int64_t width_;
  Strip queries_;
  Strip query_magnitudes_;
  Strip weights_;
  Strip errors_;
  Strip sums_;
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
