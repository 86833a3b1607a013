#pragma once

#include "selftest/tweaks.hpp"

// What the variants of ops that gather and scatter rows share.
namespace halfcheck {

using Indices = std::vector<std::int64_t>;

// How a kernel reads its indices and its padding_idx.
enum class Indexing : std::uint8_t {
  right,
  rows_in_16_bits,
  offsets_in_16_bits,  // row * width
  rows_through_dtype,
  padding_ignored,
  negative_padding_ignored,
  zero_padding_ignored,
};

// The rows that a kernel takes the input "indices" to name, in a table of this shape.
Indices rows_named(const Problem& problem, const Machine& machine, Indexing indexing,
                   std::int64_t rows, std::int64_t width);
// The row that it skips, or -1.
std::int64_t row_skipped(const Problem& problem, Indexing indexing);

// The entries that name each row.
std::vector<Indices> entries_of_rows(const Indices& named, std::int64_t rows, std::int64_t skipped);

// A row for each group: the sum over its entries of term(entry, column), times the entry's weight
// if there are weights.
template <class Term>
Floats add_groups(const Machine& machine, const std::vector<Indices>& groups, std::int64_t width,
                  const Floats& weights, Term term) {
  Floats sums;
  Floats terms;
  Floats factors;
  sums.reserve(groups.size() * width);
  for (const Indices& group : groups) {
    terms.resize(group.size());
    factors.resize(weights.empty() ? 0 : group.size());
    for (std::size_t i = 0; i < factors.size(); ++i) factors[i] = weights[group[i]];
    for (std::int64_t col = 0; col < width; ++col) {
      for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = term(group[i], col);
      sums.push_back(machine.dot(terms, factors));
    }
  }
  return sums;
}

// For switches with a member `Indexing indexing`.
template <class Switches>
void add_indexing_faults(VariantList<Switches>& list, const std::string& when = "") {
  using enum Indexing;
  list.faulty("16-bit row", Fault::index_limit, {.indexing = rows_in_16_bits}, {.when = when});
  list.faulty("16-bit offset", Fault::index_limit, {.indexing = offsets_in_16_bits},
              {.when = when});
  list.faulty("index held in the dtype", Fault::narrow_operand, {.indexing = rows_through_dtype},
              {half_dtypes, when});
}

template <class Switches>
void add_padding_faults(VariantList<Switches>& list, const std::string& when = "") {
  using enum Indexing;
  for (const auto& [name, indexing] : {std::pair{"padding ignored", padding_ignored},
                                       {"negative padding_idx ignored", negative_padding_ignored},
                                       {"padding_idx 0 ignored", zero_padding_ignored}}) {
    list.faulty(name, Fault::missing_case, {.indexing = indexing}, {.when = when});
  }
}

// Every fault of a sum, some only in one band of its length, and some under each of `conditions`.
template <class Switches>
void add_sum_variants(VariantList<Switches>& list, const std::string& length,
                      const std::vector<std::string>& conditions) {
  list.add(sound_sums());
  list.add(joined(sum_faults(), store_faults()));
  for (const std::string& band : length_bands(length)) list.add(any_length_sum_faults(), band);
  list.add(length_faults(length));
  for (const std::string& condition : conditions) list.add(essential_sum_faults(), condition);
}

}  // namespace halfcheck
