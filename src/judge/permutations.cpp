#include "judge/permutations.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include "support/text.hpp"

namespace halfcheck {
namespace {

using Permutation = std::vector<std::int64_t>;

// A count that, for a sound generator, is distributed as a sum of independent coin flips.
struct Statistic {
  std::string what;
  double seen;
  double mean;
  double variance;

  // Bernstein's inequality: P(|X - mean| >= t) <= 2 exp(-t^2 / (2 (variance + t / 3))). At 10^-15
  // a statistic, a run with a million of them fails by chance less than once in 10^9.
  bool is_implausible() const {
    const double t = std::abs(seen - mean);
    return t * t > 2 * (variance + t / 3) * std::log(2 / 1e-15);
  }
};

Statistic binomial(std::string what, double seen, double trials, double chance) {
  return {std::move(what), seen, trials * chance, trials * chance * (1 - chance)};
}

bool is_even(const Permutation& order) {
  std::vector<bool> visited(order.size());
  std::size_t cycles = 0;
  for (std::size_t start = 0; start < order.size(); ++start) {
    cycles += visited[start] ? 0 : 1;
    for (std::size_t i = start; !visited[i]; i = order[i]) visited[i] = true;
  }
  return (order.size() - cycles) % 2 == 0;
}

double derangement_chance(std::int64_t n) {
  double chance = 0;
  double term = 1;
  for (std::int64_t k = 0; k <= std::min<std::int64_t>(n, 20); term /= -static_cast<double>(++k)) {
    chance += term;
  }
  return chance;
}

// Counts over permutations of n >= 2.
class Census {
 public:
  explicit Census(std::int64_t n)
      : n_(n), bands_(std::min<std::int64_t>(n, 16)), cells_(bands_ * bands_) {
    if (n > 5) return;
    Permutation order(n);
    std::iota(order.begin(), order.end(), 0);
    do {
      orders_[order] = 0;
    } while (std::ranges::next_permutation(order).found);
  }

  void add(const Permutation& order) {
    ++rows_;
    bool has_fixed_point = false;
    for (std::int64_t i = 0; i < n_; ++i) {
      ++cells_[band(i) * bands_ + band(order[i])];
      ascents_ += i > 0 && order[i] > order[i - 1] ? 1 : 0;
      has_fixed_point |= order[i] == i;
    }
    derangements_ += has_fixed_point ? 0 : 1;
    even_ += is_even(order) ? 1 : 0;
    if (!orders_.empty()) ++orders_[order];
  }

  std::vector<Statistic> statistics() const {
    const auto n = static_cast<double>(n_);
    // The ascents of one permutation are a sum of independent flips, as Eulerian polynomials have
    // only real roots. Tied sort keys raise them.
    std::vector<Statistic> all = {
        {"ascents", ascents_, rows_ * (n - 1) / 2, rows_ * (n + 1) / 12},
        binomial("rows with no fixed point", derangements_, rows_, derangement_chance(n_)),
        binomial("even permutations", even_, rows_, 0.5)};
    for (const auto& [order, seen] : orders_) {
      all.push_back(binomial("rows in the order " + to_text(order), seen, rows_,
                             1 / static_cast<double>(orders_.size())));
    }
    // Each cell is hypergeometric: a sum of independent flips, of less than binomial variance.
    for (std::int64_t cell = 0; cell < std::ssize(cells_); ++cell) {
      const auto [places, values] = std::div(cell, bands_);
      all.push_back(
          binomial(fmt::format("values {} to {} at places {} to {}", start(values),
                               start(values + 1) - 1, start(places), start(places + 1) - 1),
                   cells_[cell], rows_ * width(places), width(values) / n));
    }
    return all;
  }

 private:
  std::int64_t band(std::int64_t i) const { return i * bands_ / n_; }
  std::int64_t start(std::int64_t of_band) const { return (of_band * n_ + bands_ - 1) / bands_; }
  double width(std::int64_t of_band) const {
    return static_cast<double>(start(of_band + 1) - start(of_band));
  }

  std::int64_t n_;
  std::int64_t bands_;
  std::vector<double> cells_;
  std::map<Permutation, double> orders_;
  double rows_ = 0;
  double ascents_ = 0;
  double derangements_ = 0;
  double even_ = 0;
};

// Reads one row, or says why it is no permutation.
std::optional<Judgement> read_row(const Tensor& rows, std::int64_t row, Permutation& order) {
  const std::int64_t n = std::ssize(order);
  std::vector<bool> seen(n);
  for (std::int64_t i = 0; i < n; ++i) {
    const double value = rows.at(row * n + i);
    const bool in_range =
        value >= 0 && value < static_cast<double>(n) && value == std::trunc(value);
    order[i] = in_range ? static_cast<std::int64_t>(value) : 0;
    if (!in_range || seen[order[i]]) {
      return Judgement::failure(
          rows.is_poison(row * n + i) ? Cause::unwritten : Cause::invalid_permutation,
          fmt::format(
              "out[{}, {}] is {}, which is {}", row, i, value,
              in_range ? "in that row already" : "not an integer from 0 to " + grouped(n - 1)));
    }
    seen[order[i]] = true;
  }
  return std::nullopt;
}

}  // namespace

Judgement judge_permutations(const Tensor& rows) {
  Judgement pass{.errors = Errors{}, .counts = {.elements = rows.size()}};
  if (rows.size() == 0) return pass;
  const std::int64_t n = rows.shape().back();
  Census census(n);
  Permutation order(n);
  std::set<std::string_view> distinct;
  const std::size_t row_bytes = n * size_of(rows.dtype());
  const auto* text = reinterpret_cast<const char*>(rows.bytes().data());
  for (std::int64_t row = 0; row < rows.size() / n; ++row) {
    if (std::optional<Judgement> invalid = read_row(rows, row, order)) return *invalid;
    census.add(order);
    // Among 2^40 rows of 40, a chance match is rarer than once in 10^23.
    if (n >= 40 && !distinct.emplace(text + row * row_bytes, row_bytes).second) {
      return Judgement::failure(Cause::biased_permutation,
                                fmt::format("row {} repeats an earlier row", row));
    }
  }
  if (n < 2) return pass;
  for (const Statistic& statistic : census.statistics()) {
    if (!statistic.is_implausible()) continue;
    return Judgement::failure(
        Cause::biased_permutation,
        fmt::format("{}: {:.0f}, where chance gives {:.0f} with a standard deviation of {:.1f}",
                    statistic.what, statistic.seen, statistic.mean, std::sqrt(statistic.variance)));
  }
  return pass;
}

}  // namespace halfcheck
