#pragma once

#include "bounds/attention/attention.hpp"
#include "bounds/product/strip_product.hpp"
#include "bounds/sum.hpp"

// What attention's queries share: the contract's constants, and each group's keys and values.
namespace halfcheck::attention {

// Of both factors of a product, as a share of it, where the contract lets them be narrowed.
inline double narrowing_of(const FloatFormat& format, const SumRules& rules) {
  return format.fraction_bits > rules.operands.fraction_bits ? 2 * rules.operands.epsilon() : 0;
}

struct Setting {
  Setting(const FloatFormat& weights, const Contract& contract)
      : format(weights),
        rules(contract),
        narrowing(narrowing_of(format, rules)),
        rounding(format.epsilon() / 2 + narrowing),
        underflow(
            std::max(contract.flush_to_zero ? format.min_normal() : format.min_subnormal() / 2,
                     rules.underflow)) {}

  FloatFormat format;
  SumRules rules;
  double narrowing;  // Of a weight times a value.
  double rounding;   // Of a weight, as a share of it.
  double underflow;  // The most that a weight can lose below the normal range.
};

// One group's keys and values in f64. Unused ones are zeros.
struct Memory {
  // A value that is NaN, infinite or unjudged.
  struct Special {
    std::int64_t key;
    std::int64_t col;
    Estimate value;
  };

  std::int64_t length = 0;  // No key from here on is used.
  std::vector<bool> is_unused;
  AlignedValues storage;  // Of the spans. One block is large enough for huge pages.

  // For ProductScores.
  std::span<double> keys;
  std::vector<double> key_norms;
  std::vector<double> copies;  // Of each key: at most the keys that have its norm.
  bool has_special_key = false;

  std::span<double> values;             // With zeros for the specials.
  std::vector<double> largest_values;   // Of each column.
  std::vector<double> inverse_largest;  // Aligned as a factor.
  std::span<double> value_pairs;        // Kept only if that takes less room than the queries.
  std::vector<Special> specials;
  // For each key, its values' errors and then their drifts. Empty if all are exact.
  std::vector<double> value_errors;
};

struct Attention {
  Attention(Operands given, const Contract& contract);

  // Consecutive rows of one group, which are attended together.
  struct Queries {
    std::int64_t group;
    std::int64_t first;
    std::int64_t count;
  };
  std::vector<Queries> blocks() const;
  Queries one_query(std::int64_t row) const;

  Operands operands;
  Setting setting;
  std::vector<Memory> memories;
  std::int64_t width;  // Of the strips that hold a block.
};

// Calls Block(attention, expect).expect(queries, results) for each block, on all cores.
template <class Block>
void expect_blocks(const Attention& attention, Expectation& expect) {
  const std::vector<Attention::Queries> blocks = attention.blocks();
  const std::int64_t count = std::ssize(blocks);
  const std::int64_t parts = std::min(count, std::clamp<std::int64_t>(count / 8, 16, 1024));
  expect.parts(parts, [&](std::int64_t part, Results& results) {
    Block block(attention, expect);
    for (std::int64_t i = count * part / parts; i < count * (part + 1) / parts; ++i) {
      block.expect(blocks[i], results);
    }
  });
}

// For each value, how many have its bits.
std::vector<double> count_equal(const std::vector<double>& values);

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
