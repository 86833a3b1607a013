#include "ops/families/attention_memory.hpp"

#include <utility>

#include "support/vectorised.hpp"

namespace halfcheck::attention {
namespace {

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

}  // namespace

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

HALFCHECK_VECTORISED
void track_peaks(const double* x, std::int64_t size, double* peaks) {
#pragma omp simd
  for (std::int64_t i = 0; i < size; ++i) peaks[i] = larger(peaks[i], std::abs(x[i]));
}

Memory memory_of(const Setting& setting, std::int64_t head) {
  const std::int64_t dim = setting.dim;
  const std::int64_t size = setting.kv_len * dim;
  const bool keeps_pairs = setting.q_len >= setting.kv_len;
  Memory memory{.storage = AlignedValues((keeps_pairs ? 3 : 2) * size),
                .key_norms = std::vector<double>(setting.kv_len),
                .largest_values = std::vector<double>(dim)};
  memory.keys = std::span(memory.storage).first(size);
  memory.values = std::span(memory.storage).subspan(size, size);
  memory.value_pairs = std::span(memory.storage).subspan(2 * size);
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
  if (keeps_pairs) {
    pair_values(memory.values.data(), setting.kv_len, memory.inverse_largest, setting.format,
                memory.value_pairs.data());
  }
  memory.copies = count_equal(memory.key_norms);
  return memory;
}

}  // namespace halfcheck::attention
