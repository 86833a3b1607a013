#include "formula/line_reader.hpp"

#include "bounds/vector_exp.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

HALFCHECK_VECTORISED
std::array<double, 3> raised_sums(const EstimateSpan x, std::int64_t size, double max) {
  double by_error = 0;
  double by_drift = 0;
  double doubts = 0;
#pragma omp simd reduction(+ : by_error, by_drift, doubts)
  for (std::int64_t i = 0; i < size; ++i) {
    by_error += vector_exp(x.value[i] - max + x.error[i]);
    by_drift += vector_exp(x.value[i] - max + shared_by_row(x[i]).drift);
    doubts += one_if(overflows_f32(x[i]));
  }
  return {by_error, by_drift, doubts};
}

}  // namespace

LineReader::LineReader(Engine& engine, NodeId id, int axis, Windows* windows)
    : around_(engine.graph()[id].shape, axis),
      is_exact_(engine.is_exact(id)),
      reading_{.windows = windows},
      stream_(engine.open(id, reading_)) {}

std::int64_t LineReader::lines_per_block(const AroundAxis& around) {
  constexpr std::int64_t columns = 32;
  if (around.inner > 1) return std::min(around.inner, columns);
  return std::max<std::int64_t>(Batch::capacity / std::max<std::int64_t>(around.extent, 1), 1);
}

EstimateSpan LineReader::read(std::int64_t first_line, std::int64_t lines, std::int64_t first,
                              std::int64_t length) {
  const std::int64_t size = lines * length;
  if (std::ssize(storage_) < 4 * size) storage_.assign(4 * ((size + 7) / 8 * 8), 0.0);
  const EstimateSpan all = span_over(storage_.data(), std::ssize(storage_) / 4);
  const auto [outer, column] = std::div(first_line, around_.inner);
  const std::int64_t corner = (outer * around_.extent + first) * around_.inner + column;
  if (around_.inner == 1) {
    stream_->read_all({corner, size}, all, is_exact_ ? &Stream::read_values : &Stream::read);
    return all;
  }
  // Transposed a tile at a time, as lines a power of two apart would evict each other.
  Batch tile;
  const std::int64_t height = Batch::capacity / lines;
  for (std::int64_t top = 0; top < length; top += height) {
    const std::int64_t rows = std::min(height, length - top);
    for (std::int64_t i = 0; i < rows; ++i)
      stream_->read({corner + (top + i) * around_.inner, lines}, tile.span() + i * lines);
    for (const auto field :
         {&EstimateSpan::value, &EstimateSpan::error, &EstimateSpan::drift, &EstimateSpan::noise}) {
      const double* const from = tile.span().*field;
      for (std::int64_t line = 0; line < lines; ++line) {
        double* const into = all.*field + line * length + top;
        for (std::int64_t i = 0; i < rows; ++i) into[i] = from[i * lines + line];
      }
    }
  }
  return all;
}

HALFCHECK_VECTORISED
void add_estimates(Sum& sum, const EstimateSpan terms, std::int64_t count) {
  double error = 0;
  double drift = 0;
  double variance = sum.inherited.noise * sum.inherited.noise;
#pragma omp simd reduction(+ : error, drift, variance)
  for (std::int64_t i = 0; i < count; ++i) {
    error += overflows_f32(terms[i]) ? infinity : terms.error[i];
    drift += terms.drift[i];
    variance += terms.noise[i] * terms.noise[i];
  }
  sum.inherited = {0, sum.inherited.error + error, sum.inherited.drift + drift,
                   std::sqrt(variance)};
  sum.add_all({terms.value, static_cast<std::size_t>(count)});
  // A term with an error is no multiple of anything.
  if (error > 0) sum.quantum = std::min(sum.quantum, formats::f32.min_normal());
}

// Raising each logit by its error moves the result most, since it is convex.
LogitErrors::LogitErrors(EstimateSpan x, std::int64_t size, const LogitRow& row) {
  if (is_exact(x, size)) return;
  const auto [by_error, by_drift, doubts] = raised_sums(x, size, row.max);
  if (doubts > 0) {
    error = drift = infinity;
  } else if (!std::isnan(row.sum.value)) {
    error = std::max(std::log(by_error / row.sum.value), 0.0);
    drift = std::max(std::log(by_drift / row.sum.value), 0.0);
  }
}

}  // namespace halfcheck::formula
