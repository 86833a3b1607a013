#include "bounds/attention/addends.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "bounds/attention/softmax.hpp"

namespace halfcheck::attention {
namespace {

// An online softmax rescales both of its sums whenever the maximum rises, which weighs the keys so
// far wrongly beside the rest. That moves the output by a share of sum(p (v - o)) over those keys.
template <class Keys>
double moved_by_rescaling(const Keys& keys, const std::vector<double>& p,
                          const std::vector<double>& terms, double output) {
  double moved = 0;
  double so_far = 0;
  double largest = 0;
  for (const std::size_t key : keys) {
    if (p[key] > largest) moved += std::abs(so_far);
    largest = std::max(largest, p[key]);
    so_far += terms[key] - p[key] * output;
  }
  return 3.5 * f32_ulp * moved;
}

}  // namespace

Addends output_addends(const Attention& attention, std::int64_t index) {
  const std::int64_t dim = attention.operands.value_dim;
  const auto [row, col] = std::div(index, dim);
  Softmax softmax(attention, strip_unit);
  softmax.load(attention.one_query(row));
  const std::span<const double> values = softmax.strip().memory->values;

  std::vector<double> p;
  Addends addends;
  for (const Run& run : attention.operands.seen(row)) {
    for (std::int64_t key = run.first; key < run.end; ++key) {
      p.push_back(softmax.probability(0, key));
      addends.add_product(p.back(), values[key * dim + col], attention.setting.format);
    }
  }

  const double output = std::reduce(addends.values.begin(), addends.values.end());
  const auto forward = std::views::iota(std::size_t{0}, p.size());
  const double of_denominator =
      static_cast<double>(p.size()) * attention.setting.rules.epsilon * std::abs(output);
  addends.other_error =
      of_denominator +
      std::max(moved_by_rescaling(forward, p, addends.values, output),
               moved_by_rescaling(std::views::reverse(forward), p, addends.values, output));
  return addends;
}

}  // namespace halfcheck::attention
