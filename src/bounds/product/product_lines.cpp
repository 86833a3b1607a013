#include "bounds/product/product_lines.hpp"

#include "bounds/sum.hpp"
#include "support/parallel.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

HALFCHECK_VECTORISED
void add_facts(LineFacts& facts, std::int64_t position, std::span<const double> line,
               const FloatFormat format) {
  double second = facts.squares;
  double fourth = facts.fourths;
  double nonzero = facts.count;
  double least = facts.quantum;
  const std::int64_t size = std::ssize(line);
#pragma omp simd reduction(+ : second, fourth, nonzero) reduction(min : least)
  for (std::int64_t i = 0; i < size; ++i) {
    const double aligned = Sum::aligned(line[i], format);
    const double bit = lowest_bit(std::abs(line[i]));
    const double square = line[i] != 0 ? aligned * aligned : 0;
    second += square;
    fourth += square * square;
    nonzero += line[i] != 0 ? 1 : 0;
    least = std::min(least, line[i] != 0 ? bit : infinity);
  }
  const auto last =
      std::ranges::find_if(line.rbegin(), line.rend(), [](double x) { return x != 0; });
  const auto end = static_cast<double>(position + (line.rend() - last));
  facts = {second, fourth, nonzero, least, last != line.rend() ? end : facts.end};
}

}  // namespace

Facts facts_of(std::int64_t batches, const Factors& factors) {
  constexpr std::int64_t group = 64;
  constexpr std::int64_t chunk = 500;
  const std::int64_t groups = pieces(factors.lines, group);
  const std::vector<double> zeros(batches * factors.lines);
  Facts facts{zeros, zeros, zeros, zeros, zeros};
  parallel_for(batches * groups, [&](std::int64_t part) {
    const Lines lines =
        Lines{factors, part / groups, 0, factors.lines}.piece(part % groups * group, group);
    std::array<LineFacts, group> found;
    std::vector<double> buffer;
    for (std::int64_t at = 0; at < factors.depth; at += chunk) {
      const MatrixView view = lines.read_along(at, std::min(chunk, factors.depth - at), buffer);
      for (std::int64_t i = 0; i < lines.count; ++i) {
        add_facts(found[i], at, line_of(view, i), format_of(factors.tensor.dtype()));
      }
    }
    for (std::int64_t i = 0; i < lines.count; ++i) {
      facts.squares[lines.index() + i] = found[i].squares;
      facts.fourths[lines.index() + i] = found[i].fourths;
      facts.count[lines.index() + i] = found[i].count;
      facts.quantum[lines.index() + i] = found[i].quantum;
      facts.end[lines.index() + i] = found[i].end;
    }
  });
  return facts;
}

}  // namespace halfcheck
