#include "ops/common/indices.hpp"

#include <algorithm>
#include <numeric>

#include "support/errors.hpp"

namespace halfcheck {
namespace {

// A stable radix sort, whose memory does not grow with the number of rows.
std::vector<std::int64_t> entries_by_row(std::span<const std::int64_t> targets, std::int64_t rows) {
  constexpr int digit_bits = 10;
  std::vector<std::int64_t> entries(targets.size());
  std::iota(entries.begin(), entries.end(), 0);
  std::vector<std::int64_t> sorted(entries.size());
  for (int shift = 0; (rows - 1) >> shift > 0; shift += digit_bits) {
    const auto digit = [&](std::int64_t entry) {
      return targets[entry] >> shift & ((1 << digit_bits) - 1);
    };
    std::array<std::int64_t, 1 << digit_bits> places{};
    for (const std::int64_t entry : entries) ++places[digit(entry)];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::int64_t{0});
    for (const std::int64_t entry : entries) sorted[places[digit(entry)]++] = entry;
    entries.swap(sorted);
  }
  return entries;
}

}  // namespace

Attribute padding_attribute() {
  return {.name = "padding_idx",
          .kind = Attribute::Kind::integer,
          .for_kernels =
              "!has(padding_idx) ? -1 : padding_idx < 0 ? padding_idx + vocab : padding_idx"};
}

std::int64_t padding_row(const Case& recipe) {
  return to_integer(recipe.kernel_value("padding_idx").value_or(no_padding));
}

void check_table(const Case& recipe, std::string_view rows) {
  const std::int64_t count = recipe.integer(rows);
  if (count == 0 && recipe.integer("n") > 0) {
    throw InputError(fmt::format("indices cannot point into {}=0", rows));
  }
  if (!recipe.has("padding_idx")) return;
  if (const std::int64_t row = recipe.integer("padding_idx"); row < -count || row >= count) {
    throw InputError(fmt::format("padding_idx {} is outside {}={}", row, rows, count));
  }
}

void check_indices(const Problem& problem, std::string_view rows) {
  const Tensor& indices = problem.input("indices");
  const std::int64_t count = problem.integer(rows);
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    if (const std::int64_t row = indices.integer(i); row < 0 || row >= count) {
      throw InputError(fmt::format("indices[{}] is {}, outside {}={}", i, row, rows, count));
    }
  }
}

void fill_random_indices(InputBuilder& in, std::string_view rows) {
  const std::int64_t count = in[rows];
  const std::int64_t padding = padding_row(in.problem());
  in.fill_bits("indices", [&](const Cell& cell) -> std::uint64_t {
    if (cell.index < 2) return cell.index == 0 ? count - 1 : 0;
    const Draw draw = cell.draw();
    return padding != no_padding && draw.uniform() < 0.25 ? padding : draw.below(count);
  });
}

void fill_indexed_rows(InputBuilder& in, const std::string& table) {
  const Tensor& indices = in.tensor("indices");
  Tensor& target = in.tensor(table);
  const Random random = in.random(table);
  const std::int64_t width = target.shape().back();
  for (std::int64_t entry = 0; entry < indices.size(); ++entry) {
    const std::int64_t first = indices.integer(entry) * width;
    for (std::int64_t i = first; i < first + width; ++i) target.set(i, random.at(i).normal());
  }
}

// Every other row from the last is hot, which leaves untouched rows between them.
HotRows::HotRows(InputBuilder& in, std::string_view rows)
    : entries_(in["n"]), hot_(std::max<std::int64_t>(std::min(in[rows] / 2, entries_), 1)) {
  const std::int64_t last = in[rows] - 1;
  in.fill_bits("indices", [&](const Cell& cell) { return last - 2 * (cell.index % hot_); });
}

SumPlace HotRows::place(std::int64_t entry, std::int64_t col, std::int64_t cols) const {
  const std::int64_t row = entry % hot_;
  return {entry / hot_, (entries_ - row + hot_ - 1) / hot_, row * cols + col};
}

void expect_scatter(std::int64_t rows, std::int64_t width, const Tensor& indices,
                    const Tensor* shares, Expectation& expect, const AddShares& add_shares) {
  std::vector<std::int64_t> targets(indices.size());
  for (std::int64_t i = 0; i < indices.size(); ++i) targets[i] = indices.integer(i);
  const auto row_of = [&](std::int64_t entry) { return targets[entry]; };
  const std::vector<std::int64_t> entries = entries_by_row(targets, rows);
  const SumRules rules(expect.contract(), Adds::maybe_atomic);
  expect.ranges(rows, width, indices.size() * width,
                [&](std::int64_t row, std::int64_t end, Results& out) {
                  auto next = std::ranges::lower_bound(entries, row, {}, row_of);
                  for (RowSums sums(width); row < end; ++row) {
                    const auto first = next;
                    for (; next != entries.end() && row_of(*next) == row; ++next) {
                      if (shares != nullptr && next - first < 4 && entries.end() - next > 2)
                        shares->prefetch(next[2] * width, width);
                    }
                    add_shares(row, {first, next}, sums);
                    sums.push(out, rules);
                  }
                });
}

}  // namespace halfcheck
