#pragma once

#include "bounds/expectation.hpp"
#include "bounds/product/strip_product.hpp"
#include "bounds/sum.hpp"
#include "ops/case.hpp"

// What all queries share in attention's reference: the problem's constants, keys and values.
namespace halfcheck::attention {

// One head's keys and values in f64.
struct Memory {
  struct Special {
    std::int64_t key;
    std::int64_t col;
    double value;
  };

  AlignedValues storage;  // Of the spans. One block is large enough for huge pages.
  std::span<double> keys;
  std::span<double> values;  // With zeros for the specials.
  std::vector<double> key_norms;
  std::vector<double> copies;           // Of each key: at most the keys that have its norm.
  std::vector<double> largest_values;   // Of each column.
  std::vector<double> inverse_largest;  // Aligned as a factor.
  std::span<double> value_pairs;        // Kept only if that takes less room than the queries.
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
        rounding(format.epsilon() / 2 + narrowing),
        underflow(std::max(
            expect.contract().flush_to_zero ? format.min_normal() : format.min_subnormal() / 2,
            rules.underflow)) {}

  bool is_loose() const { return rules.is_narrow || narrowing > 0; }
  // Of a score with so many products, as a share of m.
  double score_error(double products) const {
    return products * rules.epsilon + 8 * f32_ulp + narrowing;
  }

  const Problem& problem;
  const Tensor* output;
  FloatFormat format;
  SumRules rules;
  std::int64_t q_len;
  std::int64_t kv_len;
  std::int64_t dim;
  bool is_causal;
  double scale;
  double narrowing;  // Of both factors of a product, where the contract allows it.
  double rounding;   // Of a weight, as a share of it.
  double underflow;  // The most that a weight can lose below the normal range.
};

Memory memory_of(const Setting& setting, std::int64_t head);

// Of factors as tensor cores align them.
double norm_of(const double* x, std::int64_t size, FloatFormat format);

// Sums of w |v| and of noise^2 v^2 need few bits, so they are found together in f32. Each factor is
// scaled so that its natural limit is `pair_unit`, and a nonzero one is raised to where no product
// is subnormal. That only adds to the bound.
inline constexpr double pair_unit = 0x1p28;

inline double bound_pair(double size, double square) {
  const auto held = [](double x) { return std::min(0x1p62, std::max(0x1p-62, x)); };
  const double pair = pair_of(held(size * pair_unit), held(square * (pair_unit * pair_unit)));
  return size != 0 ? pair : 0;
}

void pair_values(const double* values, std::int64_t keys, std::span<const double> inverse_largest,
                 FloatFormat format, double* out);

// Unlike std::max it takes values, as a vectorised loop needs.
inline double larger(double a, double b) { return a < b ? b : a; }

void track_peaks(const double* x, std::int64_t size, double* peaks);

}  // namespace halfcheck::attention
