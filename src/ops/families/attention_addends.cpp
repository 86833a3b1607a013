#include "ops/families/attention_addends.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace halfcheck::attention {
namespace {

std::vector<double> probabilities(const Problem& problem, std::int64_t query,
                                  std::int64_t first_key, std::int64_t keys) {
  const std::int64_t dim = problem.integer("dim");
  const double scale = to_real(problem.kernel_value("scale").value_or(Value()));
  const Tensor& all_keys = problem.input("k");
  std::vector<double> q(dim);
  std::vector<double> k(dim);
  problem.input("q").read(query * dim, q);
  std::vector<double> p(keys);
  for (std::int64_t key = 0; key < keys; ++key) {
    all_keys.read((first_key + key) * dim, k);
    p[key] = scale * std::transform_reduce(q.begin(), q.end(), k.begin(), 0.0);
  }
  const double top = std::ranges::max(p);
  for (double& x : p) x = std::exp(x - top);
  const double sum = std::reduce(p.begin(), p.end());
  for (double& x : p) x /= sum;
  return p;
}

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

Addends output_addends(const Problem& problem, std::int64_t index, double epsilon) {
  const std::int64_t dim = problem.integer("dim");
  const std::int64_t kv_len = problem.integer("kv_len");
  const auto [query, col] = std::div(index, dim);
  const auto [head, position] = std::div(query, problem.integer("q_len"));
  const std::int64_t group = problem.integer("heads") / problem.integer("kv_heads");
  const std::int64_t first_key = head / group * kv_len;
  const std::int64_t keys = problem.flag("is_causal") ? std::min(position + 1, kv_len) : kv_len;

  const std::vector<double> p = probabilities(problem, query, first_key, keys);
  const Tensor& v = problem.input("v");
  const FloatFormat& format = format_of(problem.dtype);
  Addends addends;
  for (std::int64_t key = 0; key < keys; ++key)
    addends.add_product(p[key], v.at((first_key + key) * dim + col), format);

  const double output = std::reduce(addends.values.begin(), addends.values.end());
  const auto forward = std::views::iota(std::size_t{0}, p.size());
  const double of_denominator = static_cast<double>(keys) * epsilon * std::abs(output);
  addends.other_error =
      of_denominator +
      std::max(moved_by_rescaling(forward, p, addends.values, output),
               moved_by_rescaling(std::views::reverse(forward), p, addends.values, output));
  return addends;
}

}  // namespace halfcheck::attention
