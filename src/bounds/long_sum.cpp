#include "bounds/long_sum.hpp"

#include <algorithm>
#include <numeric>

#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

constexpr double bridge_deviations = 2.4;
constexpr double longest_block = 32;
constexpr std::size_t most_lanes = 1024;

// Terms, or the totals of equal blocks of them.
struct Steps {
  std::vector<double> totals;
  std::vector<double> adds;  // The nonzero terms in each.

  explicit Steps(const std::vector<double>& terms) : totals(terms), adds(terms.size()) {
    std::ranges::transform(terms, adds.begin(), [](double term) { return term != 0 ? 1 : 0; });
  }

  void join_pairs() {
    for (std::vector<double>* field : {&totals, &adds}) {
      std::vector<double>& x = *field;
      x.resize(x.size() + x.size() % 2);
      for (std::size_t i = 0; i < x.size() / 2; ++i) x[i] = x[2 * i] + x[2 * i + 1];
      x.resize(x.size() / 2);
    }
  }
};

// sum|s| for lanes that take steps in turn. A lane may start afresh anywhere, as a split sum does,
// so each s counts as the largest total of a run of the lane's steps that ends there.
HALFCHECK_VECTORISED
double walk(const Steps& steps, std::size_t lanes, bool is_backward) {
  std::array<double, most_lanes> highest;
  std::array<double, most_lanes> lowest;
  std::array<double, most_lanes> walked;
  for (auto* field : {&highest, &lowest, &walked}) std::fill_n(field->begin(), lanes, 0.0);
  const std::size_t size = steps.totals.size();
  const std::size_t turns = (size + lanes - 1) / lanes;
  for (std::size_t turn = 0; turn < turns; ++turn) {
    const std::size_t first = (is_backward ? turns - 1 - turn : turn) * lanes;
    const double* const totals = &steps.totals[first];
    const double* const adds = &steps.adds[first];
    const std::size_t count = std::min(lanes, size - first);
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      const double high = (highest[i] > 0 ? highest[i] : 0) + totals[i];
      const double low = (lowest[i] < 0 ? lowest[i] : 0) + totals[i];
      highest[i] = high;
      lowest[i] = low;
      walked[i] += adds[i] * (high > -low ? high : -low);
    }
  }
  return std::reduce(walked.begin(), walked.begin() + static_cast<std::ptrdiff_t>(lanes));
}

// Single terms go to any number of lanes up to a warp, and then to powers of two. Blocks are what
// vector loads and the warps of a sliced product take.
std::size_t next_lane_count(std::size_t lanes, std::size_t block) {
  const std::size_t every_count_below = block == 1 ? 32 : 4;
  return lanes < every_count_below ? lanes + 1 : 2 * lanes;
}

}  // namespace

LongSum::LongSum(Addends addends, const Contract& contract)
    : addends_(std::move(addends)), epsilon_(contract.accumulator_format().epsilon()) {
  sum_.add_all(addends_.values);
  total_ = sum_.total(SumRules(contract));
  shuffled_walk_ =
      sum_.count * (std::abs(sum_.value) / 2 + bridge_deviations * std::sqrt(sum_.squares));
}

// With `wanted`, the result is only on the right side of it.
double LongSum::largest_walk(std::optional<double> wanted) const {
  double largest = shuffled_walk_;
  const std::size_t size = addends_.values.size();
  Steps steps(addends_.values);
  for (std::size_t block = 1; block < size; block *= 2, steps.join_pairs()) {
    const std::size_t last = std::min(block == 1 ? most_lanes : 32, steps.totals.size());
    for (std::size_t lanes = block == 1 ? 1 : 2; lanes <= last;
         lanes = next_lane_count(lanes, block)) {
      if (wanted && largest >= *wanted) return largest;
      // No s exceeds its lane's share of M.
      const std::size_t terms_in_lane = (steps.totals.size() + lanes - 1) / lanes * block;
      if (static_cast<double>(terms_in_lane) * sum_.magnitude < wanted.value_or(largest)) break;
      largest = std::max({largest, walk(steps, lanes, false), walk(steps, lanes, true)});
    }
  }
  return largest;
}

// What the element is allowed beyond its bare sum comes from its other steps.
double LongSum::error_beside_adds(const Estimate& expected) const {
  const double other_steps = std::max(surely_allowed(expected) - surely_allowed(total_), 0.0);
  return other_steps + addends_.other_error + epsilon_ * longest_block * addends_.magnitude;
}

Estimate LongSum::tightened(const Estimate& expected) const {
  const double error = error_beside_adds(expected) + epsilon_ * largest_walk();
  if (!(error < expected.error)) return expected;
  return {expected.value, std::max(error, surely_allowed(expected)), expected.drift,
          expected.noise};
}

bool LongSum::allows(const Estimate& expected, double distance) const {
  if (distance <= surely_allowed(expected) || !std::isfinite(sum_.magnitude)) return true;
  const double wanted = (distance - error_beside_adds(expected)) / epsilon_;
  return distance <= expected.error && largest_walk(wanted) >= wanted;
}

double LongSum::widening_for_order() const {
  const double legal = total_.drift + total_.noise;
  if (!(legal > 0 && legal < infinity)) return 1;
  // Drift is half an ulp of each serial partial sum, and is generous by nearly a factor of two.
  const double serial_walk = 2 * total_.drift / epsilon_;
  const double covered = std::max(shuffled_walk_, 2 * serial_walk);
  const double largest = largest_walk();
  return largest > covered ? epsilon_ / 2 * largest / legal : 1;
}

}  // namespace halfcheck
