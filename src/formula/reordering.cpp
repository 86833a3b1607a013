#include "formula/reordering.hpp"

#include <algorithm>

#include "bounds/sum.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

// An add or a subtract, behind any casts and at most one more factor.
bool is_scaled_sum(const Graph& graph, NodeId id, int factors_left = 1) {
  const Node& node = graph[graph.behind_views(id)];
  if (node.kind == Kind::add || node.kind == Kind::subtract) return true;
  if (node.kind == Kind::may_round) return is_scaled_sum(graph, node.operands[0], factors_left);
  return factors_left > 0 && (node.kind == Kind::multiply || node.kind == Kind::divide) &&
         std::ranges::any_of(node.operands, [&](NodeId each) {
           return is_scaled_sum(graph, each, factors_left - 1);
         });
}

HALFCHECK_VECTORISED
bool has_infinity(const double* values, std::int64_t count) {
  double found = 0;
#pragma omp simd reduction(+ : found)
  for (std::int64_t i = 0; i < count; ++i) found += one_if(std::abs(values[i]) == infinity);
  return found > 0;
}

}  // namespace

void take_nan_for_infinity(const Tensor& got, std::int64_t first, std::int64_t count,
                           EstimateSpan out) {
  if (!has_infinity(out.value, count)) return;
  for (std::int64_t i = 0; i < count; ++i) {
    if (std::isinf(out.value[i]) && out.error[i] == 0 && std::isnan(got.at(first + i)))
      out.set(i, exact(NAN));
  }
}

// Each add errs by up to half an ulp of the sum
// of their magnitudes, unless every partial sum is exact, as in Sum::total().
HALFCHECK_VECTORISED
void allow_adds_in_any_order(std::span<const EstimateSpan> terms, std::int64_t count,
                             const EstimateSpan out) {
  BatchValues magnitude{};
  BatchValues quantum;
  quantum.fill(infinity);
  for (const EstimateSpan term : terms) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      const double size = std::abs(term.value[i]);
      const double bit = size > 0 ? lowest_bit(size) : infinity;
      const double finest = term.error[i] > 0 ? 0 : bit;
      magnitude[i] += size;
      quantum[i] = finest < quantum[i] ? finest : quantum[i];
    }
  }
  const double adds = static_cast<double>(terms.size()) - 1;
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    const double half_ulp = (magnitude[i] < infinity ? magnitude[i] : 0) * (f32_ulp / 2);
    out.set(i, widened(out[i], half_ulp < quantum[i] ? 0 : adds * half_ulp));
  }
}

// The large factors may meet first and overflow. Or the small ones may, and lose bits below the
// normal range, which the large ones then magnify.
HALFCHECK_VECTORISED
void allow_products_in_any_order(std::span<const EstimateSpan> factors, std::int64_t count,
                                 const EstimateSpan out) {
  BatchValues large;
  BatchValues small;
  large.fill(1);
  small.fill(1);
  for (const EstimateSpan factor : factors) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      const double size = std::abs(factor.value[i]);
      const double if_finite = size < infinity ? size : 1;
      const double if_nonzero = size > 0 ? size : 1;
      large[i] *= size > 1 ? if_finite : 1;
      small[i] *= size < 1 ? if_nonzero : 1;
    }
  }
  double doubts = 0;
#pragma omp simd reduction(+ : doubts)
  for (std::int64_t i = 0; i < count; ++i)
    doubts += one_if(large[i] > formats::f32.max()) + one_if(small[i] < formats::f32.min_normal());
  for (std::int64_t i = 0; doubts > 0 && i < count; ++i) {
    const bool may_underflow = small[i] < formats::f32.min_normal();
    if (std::isnan(out.value[i])) continue;
    if (large[i] > formats::f32.max() || (may_underflow && std::isinf(out.value[i]))) {
      out.set(i, unjudged(out.value[i]));
    } else if (may_underflow && out.value[i] != 0) {
      out.set(i, widened(out[i], std::min(small[i], formats::f32.min_subnormal()) * large[i]));
    }
  }
}

void excuse_open_specials(const Graph& graph, const Node& product,
                          std::span<const EstimateSpan> factors, std::int64_t count,
                          EstimateSpan out) {
  for (int side = 0; side < 2; ++side) {
    const Node& factor = graph[graph.behind_views(product.operands[side])];
    const bool may_be_left_out = factor.kind == Kind::constant && factor.value == 0;
    if (!may_be_left_out && !is_scaled_sum(graph, product.operands[side])) continue;
    for (std::int64_t i = 0; i < count; ++i) {
      const bool is_multiplied_in =
          std::isinf(factors[1 - side].value[i]) && std::isinf(out.value[i]);
      if (may_be_left_out ? std::isnan(out.value[i]) : is_multiplied_in)
        out.set(i, unjudged(out.value[i]));
    }
  }
}

bool may_turn_infinity_to_nan(const Graph& graph, NodeId output) {
  const std::vector<bool> feeds = graph.feeding(output);
  int operations = 0;
  for (NodeId id = 0; id <= output; ++id) {
    if (feeds[id] && graph[id].kind == Kind::matmul) return false;
    operations +=
        feeds[id] && Kind::add <= graph[id].kind && graph[id].kind <= Kind::divide ? 1 : 0;
  }
  return operations > 1 && is_scaled_sum(graph, output);
}

// Each of the two products rounds by half an ulp of about the centre, and as much again for a
// weight or a shift that is folded in.
double ulps_of_distributing(const Graph& graph, NodeId centre) {
  const auto is_centred = [&](NodeId id) {
    const Node& node = graph[id];
    return node.kind == Kind::subtract && node.domain == Domain::real &&
           node.size() > graph[centre].size() && graph.behind_views(node.operands[1]) == centre;
  };
  const auto scales_it = [&](const Node& node) {
    return (node.kind == Kind::multiply || node.kind == Kind::divide) &&
           std::ranges::any_of(node.operands, is_centred);
  };
  return std::ranges::any_of(graph.nodes, scales_it) ? 2.5 : 0;
}

}  // namespace halfcheck::formula
