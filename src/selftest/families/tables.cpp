#include "selftest/families/tables.hpp"

namespace halfcheck {

Indices rows_named(const Problem& problem, const Machine& machine, Indexing indexing,
                   std::int64_t rows, std::int64_t width) {
  Indices named = machine.load_indices("indices");
  for (std::int64_t& row : named) {
    if (indexing == Indexing::rows_in_16_bits) row %= 65536;
    if (indexing == Indexing::offsets_in_16_bits && width > 0) row = row * width % 65536 / width;
    if (indexing == Indexing::rows_through_dtype) {
      const double held = round_to(static_cast<double>(row), format_of(problem.dtype));
      row = static_cast<std::int64_t>(std::fmin(held, static_cast<double>(rows - 1)));
    }
  }
  return named;
}

std::int64_t row_skipped(const Problem& problem, Indexing indexing) {
  if (!problem.has("padding_idx") || indexing == Indexing::padding_ignored) return -1;
  const std::int64_t stated = problem.integer("padding_idx");
  if (stated == 0 && indexing == Indexing::zero_padding_ignored) return -1;
  if (stated >= 0) return stated;
  return indexing == Indexing::negative_padding_ignored ? -1 : stated + problem.integer("vocab");
}

std::vector<Indices> entries_of_rows(const Indices& named, std::int64_t rows,
                                     std::int64_t skipped) {
  std::vector<Indices> groups(rows);
  for (std::int64_t entry = 0; entry < std::ssize(named); ++entry) {
    if (named[entry] != skipped) groups[named[entry]].push_back(entry);
  }
  return groups;
}

}  // namespace halfcheck
