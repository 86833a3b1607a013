#include "bounds/attention/scores.hpp"

#include <utility>

#include "support/vectorised.hpp"

namespace halfcheck::attention {
namespace {

// Of a score, for a scale that is rounded and applied (5 ulp), and a base-2 exponent (3).
constexpr double scaling_error = 8 * f32_ulp;

// A key that Softmax gives no weight lies 300 below the maximum, and f32's exp is zero from -104.
// So it has none in any kernel whose two scores each err by less than half the difference.
constexpr double harmless_error = 95;

// The largest norm from each lane's first key to its last.
HALFCHECK_VECTORISED
Lanes largest_key_norms(const Strip& strip) {
  Lanes largest{};
  const std::int64_t width = strip.width;
  for (std::int64_t key = strip.first_key; key < strip.end_key; ++key) {
    const double norm = strip.memory->key_norms[key];
    const auto place = static_cast<double>(key);
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) {
      const double so_far = place < strip.end[i] ? norm : 0;
      largest[i] = larger(largest[i], place < strip.first[i] ? 0 : so_far);
    }
  }
  return largest;
}

HALFCHECK_VECTORISED
void outer_product(std::span<const double> rows, const Lanes lanes, std::int64_t width,
                   double* out) {
  for (const double row : rows) {
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) out[i] = row * lanes[i];
    out += width;
  }
}

HALFCHECK_VECTORISED
void scale_lanes(const Lanes lanes, std::int64_t rows, std::int64_t width, double* values) {
  for (std::int64_t start = 0; start < rows * width; start += width) {
#pragma omp simd
    for (std::int64_t i = 0; i < width; ++i) values[start + i] *= lanes[i];
  }
}

// A score errs by a share of m = sum|q k|, which the product of the two norms bounds.
class Products final : public Scores {
 public:
  Products(const Attention& attention, const ProductScores& product, const Strip& strip)
      : product_(product),
        rules_(attention.setting.rules),
        strip_(strip),
        dim_(product.dim),
        scale_(std::abs(attention.operands.scale)),
        narrowing_(narrowing_of(product.format, rules_)),
        is_loose_(rules_.is_narrow || narrowing_ > 0),
        queries_(dim_ * strip.width),
        query_magnitudes_(dim_ * strip.width),
        scratch_(std::max(std::min(key_chunk, attention.operands.kv_len), strip.width) * dim_) {}

  void find(double* scores) override {
    const std::int64_t width = strip_.width;
    product_.queries(strip_.first_row, std::span(scratch_).first(strip_.count * dim_));
    for (std::int64_t lane = 0; lane < width; ++lane) {
      const double* query = scratch_.data() + std::min(lane, strip_.count - 1) * dim_;
      for (std::int64_t i = 0; i < dim_; ++i) queries_.data()[i * width + lane] = query[i];
      norms_[lane] = norm_of(query, dim_, product_.format);
    }
    has_magnitudes_ = false;
    const std::int64_t keys = strip_.end_key - strip_.first_key;
    multiply({key_at(strip_.first_key), keys, dim_, dim_, 1}, queries_.data(), width, scores,
             Into::replace);
  }

  ScoreFacts facts(const double* weights, const Lanes& /*top*/) override {
    ScoreFacts facts{.terms = strip_.seen};
    per_m_.fill(error_per_m(static_cast<double>(dim_)));
    Lanes m = largest_key_norms(strip_);
    for (std::int64_t lane = 0; lane < strip_.width; ++lane) m[lane] *= norms_[lane];
    Lanes seen_m = m;
    const bool has_special_key = strip_.memory->has_special_key;
    if (is_loose_ && !has_special_key) leave_out_zero_terms(weights, facts.terms, m, seen_m);
    for (std::int64_t lane = 0; lane < strip_.width; ++lane) {
      facts.largest_size[lane] = scale_ * m[lane];
      facts.largest_error[lane] = per_m_[lane] * m[lane];
      facts.largest_seen_error[lane] = per_m_[lane] * seen_m[lane];
      const bool fits = seen_m[lane] * std::max(scale_, 1.0) < rules_.largest;
      facts.is_open[lane] = fits && !has_special_key ? 0 : 1;
    }
    return facts;
  }

  bool has_quick_errors() const override { return !is_loose_; }

  void errors(std::int64_t first, std::int64_t count, bool is_quick, double* out) override {
    if (!is_quick) {
      find_m(first, count, out);
      return scale_lanes(per_m_, count, strip_.width, out);
    }
    Lanes per_norm{};
    for (std::int64_t i = 0; i < strip_.width; ++i) per_norm[i] = per_m_[i] * norms_[i];
    outer_product(std::span(strip_.memory->key_norms).subspan(first, count), per_norm, strip_.width,
                  out);
  }

  std::span<const double> copies() const override { return strip_.memory->copies; }

  bool is_exact(std::int64_t lane, std::int64_t key) const override {
    Sum score;
    for (std::int64_t i = 0; i < dim_; ++i) {
      score.add_product(queries_[i * strip_.width + lane], key_at(key)[i], product_.format);
    }
    return score.total(rules_).error == 0;
  }

 private:
  const double* key_at(std::int64_t key) const { return strip_.memory->keys.data() + key * dim_; }

  double error_per_m(double products) const {
    return (products * rules_.epsilon + scaling_error + narrowing_) * scale_;
  }

  void find_m(std::int64_t first, std::int64_t count, double* out) {
    if (!std::exchange(has_magnitudes_, true)) {
      aligned_magnitudes(queries_, product_.format, query_magnitudes_.data());
    }
    aligned_magnitudes(strip_.memory->keys.subspan(first * dim_, count * dim_), product_.format,
                       scratch_.data());
    multiply({scratch_.data(), count, dim_, dim_, 1}, query_magnitudes_.data(), strip_.width, out,
             Into::replace);
  }

  // Under a loose contract each term of a sum costs so much that another pass over the keys pays.
  // A zero in a query adds nothing to a score, and a key without weight nothing to the output.
  void leave_out_zero_terms(const double* weights, Lanes& terms, Lanes& largest, Lanes& seen) {
    const std::int64_t width = strip_.width;
    for (std::int64_t lane = 0; lane < width; ++lane) {
      double products = 0;
      for (std::int64_t i = 0; i < dim_; ++i) products += queries_[i * width + lane] != 0 ? 1 : 0;
      per_m_[lane] = error_per_m(products);
    }
    terms = largest = seen = {};
    AlignedArray<double, key_chunk * widest_strip> chunk;
    for (std::int64_t first = strip_.first_key; first < strip_.end_key; first += key_chunk) {
      const std::int64_t end = std::min(first + key_chunk, strip_.end_key);
      find_m(first, end - first, chunk.data());
      for (std::int64_t lane = 0; lane < width; ++lane) {
        for (const Run& run : strip_.runs_from(lane, first)) {
          if (run.first >= end) break;
          for (auto key = std::max(run.first, first); key < std::min(run.end, end); ++key) {
            const double m = chunk[(key - first) * width + lane];
            seen[lane] = larger(m, seen[lane]);
            if (weights[strip_.place(key) + lane] == 0 && per_m_[lane] * m < harmless_error)
              continue;
            terms[lane] += 1;
            largest[lane] = larger(m, largest[lane]);
          }
        }
      }
    }
  }

  const ProductScores& product_;
  const SumRules& rules_;
  const Strip& strip_;
  std::int64_t dim_;
  double scale_;
  double narrowing_;
  bool is_loose_;
  AlignedValues queries_;
  AlignedValues query_magnitudes_;
  bool has_magnitudes_ = false;
  std::vector<double> scratch_;
  Lanes norms_{};
  Lanes per_m_{};
};

class Estimates final : public Scores {
 public:
  Estimates(const Attention& attention, const EstimatedScores& read, const Strip& strip)
      : read_(read),
        rules_(attention.setting.rules),
        strip_(strip),
        scale_(attention.operands.scale) {}

  void find(double* scores) override {
    const Memory& memory = *strip_.memory;
    // Copies of a key have the same scores, and so the same total over the queries.
    std::vector<double> totals(memory.length);
    is_open_ = {};
    for (std::int64_t lane = 0; lane < strip_.count; ++lane) {
      std::vector<Estimate>& row = rows_[lane];
      row.resize(memory.length);
      read_(strip_.first_row + lane, row);
      for (std::int64_t key = 0; key < memory.length; ++key) {
        if (memory.is_unused[key]) continue;
        if (row[key].is_unjudged()) row[key].value = 0;
        if (row[key].is_unjudged() || !(row[key].value < infinity)) is_open_[lane] = 1;
        if (std::isfinite(row[key].value)) totals[key] += row[key].value;
      }
    }
    copies_ = count_equal(totals);
    for (std::int64_t key = strip_.first_key; key < strip_.end_key; ++key) {
      for (std::int64_t lane = 0; lane < strip_.width; ++lane) *scores++ = at(lane, key).value;
    }
  }

  // A finite mask such as -1e9 makes a score err by far more than `harmless_error`, but also puts
  // it that much further down.
  ScoreFacts facts(const double* weights, const Lanes& top) override {
    ScoreFacts facts{.is_open = is_open_};
    for (std::int64_t lane = 0; lane < strip_.count; ++lane) {
      for (const Run& run : strip_.runs[lane]) {
        for (std::int64_t key = run.first; key < run.end; ++key) {
          const Estimate& score = at(lane, key);
          const double weight = weights[strip_.place(key) + lane];
          const double error = error_of(score);
          const double depth = top[lane] - scale_ * score.value;
          if (weight == 0 && error < std::max(harmless_error, depth / 4)) continue;
          const double size = std::abs(scale_ * score.value);
          const double drift = std::abs(scale_) * std::min(score.error, score.drift + score.noise);
          facts.terms[lane] += 1;
          facts.largest_size[lane] = larger(facts.largest_size[lane], size);
          facts.largest_error[lane] = larger(facts.largest_error[lane], error);
          facts.further_drift[lane] += weight * std::max(drift - error / 4, 0.0);
          if (!(std::max(score.largest(), size) < rules_.largest)) facts.is_open[lane] = 1;
        }
      }
    }
    facts.largest_seen_error = facts.largest_error;
    return facts;
  }

  bool has_quick_errors() const override { return false; }

  void errors(std::int64_t first, std::int64_t count, bool /*is_quick*/, double* out) override {
    for (std::int64_t key = first; key < first + count; ++key) {
      for (std::int64_t lane = 0; lane < strip_.width; ++lane) *out++ = error_of(at(lane, key));
    }
  }

  std::span<const double> copies() const override { return copies_; }
  bool is_exact(std::int64_t lane, std::int64_t key) const override {
    return at(lane, key).error == 0;
  }

 private:
  const Estimate& at(std::int64_t lane, std::int64_t key) const {
    return rows_[std::min(lane, strip_.count - 1)][key];
  }

  // Always finite: a score whose error is not has no weight, or leaves its query open.
  double error_of(const Estimate& score) const {
    const double error = std::abs(scale_) * (score.error + scaling_error * score.largest());
    return error < infinity ? error : 0;
  }

  const EstimatedScores& read_;
  const SumRules& rules_;
  const Strip& strip_;
  double scale_;
  std::array<std::vector<Estimate>, widest_strip> rows_;
  std::vector<double> copies_;
  Lanes is_open_{};
};

}  // namespace

Strip::Strip(const Attention& attention, const Attention::Queries& queries, std::int64_t lanes)
    : memory(&attention.memories[queries.group]),
      first_row(queries.first),
      count(queries.count),
      width(lanes),
      first_key(memory->length) {
  for (std::int64_t lane = 0; lane < width; ++lane) {
    runs[lane] = lane < count ? attention.operands.seen(first_row + lane) : runs[lane - 1];
    if (runs[lane].empty()) continue;
    first_key = std::min(first_key, runs[lane].front().first);
    end_key = std::max(end_key, runs[lane].back().end);
    first[lane] = static_cast<double>(runs[lane].front().first);
    end[lane] = static_cast<double>(runs[lane].back().end);
    for (const Run& run : runs[lane]) seen[lane] += static_cast<double>(run.end - run.first);
  }
  first_key = std::min(first_key, end_key) / key_chunk * key_chunk;
}

std::span<const Run> Strip::runs_from(std::int64_t lane, std::int64_t key) const {
  return {std::ranges::upper_bound(runs[lane], key, {}, &Run::end), runs[lane].end()};
}

std::unique_ptr<Scores> Scores::of(const Attention& attention, const Strip& strip) {
  const auto& scores = attention.operands.scores;
  if (const auto* product = std::get_if<ProductScores>(&scores)) {
    return std::make_unique<Products>(attention, *product, strip);
  }
  return std::make_unique<Estimates>(attention, std::get<EstimatedScores>(scores), strip);
}

}  // namespace halfcheck::attention
