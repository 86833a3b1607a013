#include "bounds/attention/memory.hpp"

#include <utility>

#include "support/parallel.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::attention {
namespace {

void find_unused_keys(const Operands& operands, std::int64_t group, Memory& memory) {
  memory.length = operands.kv_len;
  memory.is_unused.assign(operands.kv_len, operands.has_unused_keys);
  if (!operands.has_unused_keys) return;
  std::int64_t first = operands.kv_len;
  memory.length = 0;
  const auto keys = memory.is_unused.begin();
  for (auto row = operands.group_starts[group]; row < operands.group_starts[group + 1]; ++row) {
    for (const Run& run : operands.seen(row)) {
      std::fill(keys + run.first, keys + run.end, false);
      first = std::min(first, run.first);
      memory.length = std::max(memory.length, run.end);
    }
  }
  std::fill(keys, keys + first, false);
}

void load_keys(const ProductScores& product, std::int64_t group, Memory& memory) {
  product.keys(group, memory.keys);
  memory.key_norms.resize(memory.length);
  for (std::int64_t key = 0; key < memory.length; ++key) {
    double* row = memory.keys.data() + key * product.dim;
    if (memory.is_unused[key]) std::fill_n(row, product.dim, 0);
    memory.key_norms[key] = norm_of(row, product.dim, product.format);
    memory.has_special_key |= !std::isfinite(memory.key_norms[key]);
  }
  memory.copies = count_equal(memory.key_norms);
}

// Equal values round alike, so their noise may not average out over the keys, and counts as drift.
void load_estimated_values(const Read<Estimate>& read, std::int64_t group, std::int64_t dim,
                           Memory& memory) {
  std::vector<Estimate> values(memory.values.size());
  read(group, values);
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    const auto [key, col] = std::div(i, dim);
    const Estimate& value = values[i];
    memory.values[i] = value.is_unjudged() ? 0 : value.value;
    if (value.error == 0 || memory.is_unused[key]) continue;
    if (value.is_unjudged()) {
      memory.specials.push_back({key, col, value});
      continue;
    }
    memory.value_errors.resize(2 * values.size());
    memory.value_errors[2 * key * dim + col] = value.error;
    memory.value_errors[(2 * key + 1) * dim + col] =
        std::min(value.error, value.drift + value.noise);
  }
}

void load_values(const Operands& operands, std::int64_t group, Memory& memory) {
  const std::int64_t dim = operands.value_dim;
  if (const auto* read = std::get_if<Read<double>>(&operands.values)) {
    (*read)(group, memory.values);
  } else {
    load_estimated_values(std::get<Read<Estimate>>(operands.values), group, dim, memory);
  }
  memory.largest_values.resize(dim);
  for (std::int64_t key = 0; key < memory.length; ++key) {
    double* row = &memory.values[key * dim];
    if (memory.is_unused[key]) std::fill_n(row, dim, 0);
    if (!std::isfinite(norm_of(row, dim, operands.format))) {
      for (std::int64_t col = 0; col < dim; ++col) {
        if (std::isfinite(row[col])) continue;
        memory.specials.push_back({key, col, exact(std::exchange(row[col], 0))});
      }
    }
    track_peaks(row, dim, memory.largest_values.data());
  }
  for (const double largest : memory.largest_values) {
    memory.inverse_largest.push_back(1 / Sum::aligned(largest, operands.format));
  }
  if (!memory.value_pairs.empty()) {
    pair_values(memory.values.data(), memory.length, memory.inverse_largest, operands.format,
                memory.value_pairs.data());
  }
}

Memory memory_of(const Operands& operands, std::int64_t group) {
  Memory memory;
  find_unused_keys(operands, group, memory);
  const auto* product = std::get_if<ProductScores>(&operands.scores);
  const std::int64_t keys = product != nullptr ? memory.length * product->dim : 0;
  const std::int64_t values = memory.length * operands.value_dim;
  const std::int64_t rows = operands.group_starts[group + 1] - operands.group_starts[group];
  memory.storage.resize(keys + (rows >= memory.length ? 2 : 1) * values);
  memory.keys = std::span(memory.storage).first(keys);
  memory.values = std::span(memory.storage).subspan(keys, values);
  memory.value_pairs = std::span(memory.storage).subspan(keys + values);
  if (product != nullptr) load_keys(*product, group, memory);
  if (operands.value_dim > 0) load_values(operands, group, memory);
  return memory;
}

}  // namespace

Attention::Attention(Operands given, const Contract& contract)
    : operands(std::move(given)),
      setting(operands.format, contract),
      memories(operands.group_starts.size() - 1) {
  parallel_for(std::ssize(memories),
               [&](std::int64_t group) { memories[group] = memory_of(operands, group); });
  std::int64_t most_rows = 1;
  for (std::size_t group = 0; group < memories.size(); ++group) {
    most_rows =
        std::max(most_rows, operands.group_starts[group + 1] - operands.group_starts[group]);
  }
  width = strip_width(most_rows);
}

std::vector<Attention::Queries> Attention::blocks() const {
  std::vector<Queries> blocks;
  for (std::int64_t group = 0; group < std::ssize(memories); ++group) {
    const std::int64_t end = operands.group_starts[group + 1];
    for (std::int64_t first = operands.group_starts[group]; first < end; first += width) {
      blocks.push_back({group, first, std::min(width, end - first)});
    }
  }
  return blocks;
}

Attention::Queries Attention::one_query(std::int64_t row) const {
  const auto next = std::ranges::upper_bound(operands.group_starts, row);
  return {next - operands.group_starts.begin() - 1, row, 1};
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

}  // namespace halfcheck::attention
