#include "diagnose/row_probe.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "diagnose/reproduction.hpp"
#include "ops/input_builder.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

using enum ProbedSums::State;

// Nothing if the subject does not take such rows.
std::optional<Problem> with_rows(Case recipe, std::int64_t rows, Subject& subject,
                                 std::uint64_t seed, const CellValue& x) try {
  recipe.pattern = "normal";
  recipe.set("rows", rows);
  if (recipe.op->find_attribute("reduction") != nullptr) {
    Case each_row = recipe;
    each_row.apply("reduction=none");
    if (subject.fit(each_row).choice("reduction") == "none") recipe = each_row;
  }
  Problem problem{subject.fit(recipe), {}};
  InputBuilder builder(problem, seed);
  problem.op->pattern("normal").fill(builder);
  builder.fill("x", x);
  return problem;
} catch (const Unsupported&) {
  return std::nullopt;
}

// One large value in a row of zeros: last, first, and in further rows anywhere.
double spike(const Cell& cell) {
  const std::int64_t place = cell.row == 0   ? cell.cols - 1
                             : cell.row == 1 ? 0
                                             : cell.row_draw().below(cell.cols);
  return cell.col == place ? 32 : 0;
}

// No rounding of a sum with one large term moves an output by a quarter. Doubling the term does.
bool is_roughly_right(std::span<const Sample> samples) {
  double largest = 0;
  for (const Sample& each : samples) largest = std::fmax(largest, std::abs(each.expected.value));
  return std::ranges::all_of(samples, [&](const Sample& each) {
    const double value = each.expected.value;
    return !std::isfinite(value + each.expected.error) ||
           std::abs(each.got - value) <=
               std::abs(value) / 4 + std::min(largest / 64, 0.125) + each.expected.error;
  });
}

// Column `i` of the result is column order[i].
Tensor reordered(const Tensor& tensor, const std::vector<std::int64_t>& order) {
  Tensor result(tensor.type());
  for (std::int64_t first = 0; first < tensor.size(); first += std::ssize(order)) {
    for (std::int64_t i = 0; i < std::ssize(order); ++i)
      result.set_bits(first + i, tensor.bits(first + order[i]));
  }
  return result;
}

// How many outputs change when the columns are shuffled.
std::int64_t changed_by_order(const Problem& problem, const Tensor& out, Subject& subject,
                              std::uint64_t seed) {
  std::vector<std::int64_t> order(problem.integer("cols"));
  std::iota(order.begin(), order.end(), 0);
  const Random random(seed);
  for (std::int64_t i = 1; i < std::ssize(order); ++i)
    std::swap(order[i], order[random.at(i).below(i)]);
  Problem shuffled = problem;
  for (auto& [name, input] : shuffled.inputs) {
    if (is_float(input.dtype())) {
      input = reordered(input, order);
      continue;
    }
    const Tensor targets = std::exchange(input, Tensor(input.type()));
    for (std::int64_t row = 0; row < targets.size(); ++row) {
      const auto moved = std::ranges::find(order, targets.integer(row));
      input.set_bits(row, moved != order.end() ? moved - order.begin() : targets.bits(row));
    }
  }
  const std::optional<Tensor> again = output_of(subject, shuffled, seed);
  if (!again) return 0;
  const Tensor before = out.size() > problem.integer("rows") ? reordered(out, order) : out;
  std::int64_t changed = 0;
  for (std::int64_t i = 0; i < out.size(); ++i) changed += before.bits(i) != again->bits(i) ? 1 : 0;
  return changed;
}

Probed probe(const Case& like, std::int64_t rows, Subject& subject, std::uint64_t seed) {
  const Contract plain;
  const auto problem = with_rows(like, rows, subject, seed, normal_cell);
  const auto out = problem ? output_of(subject, *problem, seed) : std::nullopt;
  if (!out) return {};
  const Reproduction ordinary(*problem, *out, plain);
  const bool fails = assess(*problem, *out, plain).verdict == Verdict::fail;
  Probed found{{unseen}};
  if (const int bits = bits_before_rounding(ordinary.samples(), ordinary.format());
      !fails && bits > formats::bf16.fraction_bits + 1 && like.dtype != DType::f32) {
    found.accumulator = {bits, Accumulator::Kind::at_least};
  }

  const auto spikes = with_rows(like, std::min(rows, fewest_telling), subject, seed, spike);
  if (const auto answer = spikes ? output_of(subject, *spikes, seed) : std::nullopt) {
    if (const Reproduction single(*spikes, *answer, plain); !is_roughly_right(single.samples())) {
      if (single.lost_tail()) return {{lose_terms, lost_end_evidence("last", true)}};
      return {{broken, plain_sum_evidence}};
    }
  }
  if (!fails || find_truncation(ordinary.samples(), ordinary.format())) return found;

  const auto misrounded = std::ranges::count_if(ordinary.samples(), [&](const Sample& each) {
    return each.got != round_to(each.expected.value, ordinary.format());
  });
  if (4 * changed_by_order(*problem, *out, subject, seed) <= std::max<std::int64_t>(misrounded, 4))
    return found;
  if (const auto tail = ordinary.lost_tail()) return {{lose_terms, "in a probe, " + *tail}};
  const std::optional<DType> type = ordinary.accumulator_that_fits();
  if (!type) return found;
  const Accumulator width{format_of(*type).fraction_bits + 1, Accumulator::Kind::about};
  return {{narrow, "a probe's errors change with the order of its terms, and show that it " +
                       width.describe()},
          width};
}

}  // namespace

Probed probe_rows(const Case& like, Subject& subject, std::uint64_t seed) {
  const std::int64_t cols = like.integer("cols");
  if (cols == 0) return {{unseen}};
  Probed found = probe(like, std::clamp<std::int64_t>((1 << 13) / cols, 4, 64), subject, seed);
  if (found.sums.state != narrow) found.accumulator.reset();
  return found;
}

std::optional<Accumulator> measure_short_rows(Case like, Subject& subject, std::uint64_t seed) {
  like.apply("cols=8");
  return probe(like, 4096, subject, seed).accumulator;
}

}  // namespace halfcheck
