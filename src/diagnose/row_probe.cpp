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

using formula::Kind;
using formula::NodeId;

// A choice such as a loss's reduction may hide the rows behind one total.
Anatomy with_most_outputs(Anatomy like, const Subject& subject) {
  const auto outputs_of = [&](const Case& recipe) {
    return recipe.output_type(like.output).element_count();
  };
  for (const Attribute& attribute : like.recipe.op->attributes) {
    for (const std::string& choice : attribute.choices) {
      Case other = like.recipe;
      other.set(attribute.name, choice);
      if (outputs_of(other) > outputs_of(like.recipe) &&
          subject.fit(other).choice(attribute.name) == choice)
        like = {other, like.output};
    }
  }
  return like;
}

// The subject's nearest case whose normaliser has about so many rows, if it takes any.
std::optional<Anatomy> with_rows(Anatomy like, std::int64_t rows, const Subject& subject) try {
  like.recipe.pattern = "normal";
  if (const std::optional<std::string> dimension = like.count_dimension(*like.normaliser())) {
    const std::optional<formula::SumSite> of_one =
        like.with(*dimension, std::int64_t{1}).normaliser();
    if (of_one && of_one->count > 0)
      like = like.with(*dimension, std::max<std::int64_t>(rows / of_one->count, 1));
  }
  like.recipe.validate();
  like = {subject.fit(with_most_outputs(like, subject).recipe), like.output};
  return like.normaliser() ? std::optional(like) : std::nullopt;
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

// The inputs that bring one element to each of the normaliser's terms.
std::vector<std::string> term_inputs(const Anatomy& anatomy) {
  const formula::Graph& graph = anatomy.graph;
  const NodeId terms = graph[anatomy.normaliser()->node].operands.front();
  const std::vector<bool> feeds = graph.feeding(terms);
  std::vector<std::string> names;
  for (const NodeId id : anatomy.nodes) {
    if (feeds[id] && graph[id].kind == Kind::input && is_float(graph[id].dtype) &&
        graph[id].size() == graph[terms].size())
      names.push_back(graph[id].name);
  }
  return names;
}

double zero_cell(const Cell&) { return 0; }

// Ordinary inputs, but for those of the terms: the first of them is `first`, and the rest `others`.
Problem with_terms(const Anatomy& anatomy, std::uint64_t seed, const CellValue& first,
                   const CellValue& others) {
  Problem problem{anatomy.recipe, {}};
  InputBuilder builder(problem, seed);
  problem.op->pattern("normal").fill(builder);
  const std::vector<std::string> names = term_inputs(anatomy);
  for (const std::string& name : names) builder.fill(name, name == names.front() ? first : others);
  return problem;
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

// Whether an integer input picks one of so many places.
bool picks_among(const Anatomy& anatomy, const std::string& input, std::int64_t places) {
  const formula::Graph& graph = anatomy.graph;
  return std::ranges::any_of(anatomy.nodes, [&](NodeId pick) {
    if (graph[pick].kind != Kind::checked_index || graph[pick].value != static_cast<double>(places))
      return false;
    const std::vector<bool> feeds = graph.feeding(pick);
    return std::ranges::any_of(anatomy.nodes, [&](NodeId id) {
      return feeds[id] && graph[id].kind == Kind::input && graph[id].name == input;
    });
  });
}

// How many outputs change when the normaliser's terms are shuffled, though their references do not.
std::int64_t changed_by_order(const Anatomy& anatomy, const Problem& problem,
                              std::span<const Sample> samples, Subject& subject,
                              std::uint64_t seed) {
  const formula::SumSite site = *anatomy.normaliser();
  const std::optional<std::string> dimension = anatomy.length_dimension(site);
  if (!dimension) return 0;
  const Case longer = anatomy.with(*dimension, 2 * problem.integer(*dimension)).recipe;
  const auto has_columns = [&](const Operand& operand) {
    const Shape shape = problem.type_of(operand).shape;
    return !shape.empty() && shape.back() % site.length == 0 &&
           longer.type_of(operand).shape.back() != shape.back();
  };
  std::vector<std::int64_t> order(site.length);
  std::iota(order.begin(), order.end(), 0);
  const Random random(seed);
  for (std::int64_t i = 1; i < std::ssize(order); ++i)
    std::swap(order[i], order[random.at(i).below(i)]);

  Problem shuffled = problem;
  for (auto& [name, input] : shuffled.inputs) {
    if (has_columns(*problem.op->find_input(name))) {
      input = reordered(input, order);
    } else if (is_integer(input.dtype()) && picks_among(anatomy, name, site.length)) {
      const Tensor targets = std::exchange(input, Tensor(input.type()));
      for (std::int64_t row = 0; row < targets.size(); ++row) {
        const auto moved = std::ranges::find(order, targets.integer(row));
        input.set_bits(row, moved != order.end() ? moved - order.begin() : targets.bits(row));
      }
    }
  }
  const std::optional<Tensor> again = output_of(subject, shuffled, anatomy.output, seed);
  if (!again) return 0;
  const std::vector<Estimate> expected = estimates(shuffled, {}, anatomy.output);
  const bool output_moves = has_columns(problem.op->output(anatomy.output));
  std::int64_t changed = 0;
  for (std::int64_t i = 0; i < again->size(); ++i) {
    const std::int64_t col = i % site.length;
    const Sample& before = samples[output_moves ? i - col + order[col] : i];
    // The order of an f64 sum matters far less than this.
    const double slack = 0x1p-10 * expected[i].error + 0x1p-40 * std::abs(expected[i].value);
    // An f32 output shows the last bits of a sound sum, which do change.
    const double sound_change = std::min(expected[i].error, 0x1p-16 * std::abs(expected[i].value));
    if (std::abs(before.expected.value - expected[i].value) <= slack &&
        std::abs(before.got - again->at(i)) > sound_change)
      ++changed;
  }
  return changed;
}

// What is wrong with sums of a single large term, if anything.
std::optional<ProbedSums> probe_spikes(const Anatomy& like, std::int64_t rows, Subject& subject,
                                       std::uint64_t seed) {
  const std::optional<Anatomy> anatomy = with_rows(like, std::min(rows, fewest_telling), subject);
  if (!anatomy || term_inputs(*anatomy).empty()) return std::nullopt;
  const Problem spikes = with_terms(*anatomy, seed, spike, zero_cell);
  const std::optional<Tensor> out = output_of(subject, spikes, like.output, seed);
  if (!out) return std::nullopt;
  const Contract plain;
  const Reproduction single(spikes, like.output, *out, plain);
  if (is_roughly_right(single.samples())) return std::nullopt;
  return single.lost_tail() ? ProbedSums{lose_terms, lost_end_evidence("last", true)}
                            : ProbedSums{broken, plain_sum_evidence};
}

Probed probe(const Anatomy& like, std::int64_t rows, Subject& subject, std::uint64_t seed) {
  const std::optional<Anatomy> anatomy = with_rows(like, rows, subject);
  const std::string& output = like.output;
  if (!anatomy || !has_pattern(*like.recipe.op, "normal")) return {};
  const DType dtype = anatomy->recipe.output_type(output).dtype;
  // A quantiser's codes move by whole steps, which the tests below would take for faults.
  if (!is_float(dtype) || anatomy->has(Kind::quantise)) return {};
  const Problem problem = with_terms(*anatomy, seed, normal_cell, normal_cell);
  const std::optional<Tensor> out = output_of(subject, problem, output, seed);
  if (!out) return {};
  const Contract plain;
  const Reproduction ordinary(problem, output, *out, plain);
  const bool fails =
      assess_output(problem, {{output, *out}}, output, plain).verdict == Verdict::fail;
  Probed found{{unseen}};
  if (const int bits = bits_before_rounding(ordinary.samples(), ordinary.format());
      !fails && bits > formats::bf16.fraction_bits + 1 && dtype != DType::f32) {
    found.accumulator = {bits, Accumulator::Kind::at_least};
  }

  if (const std::optional<ProbedSums> fault = probe_spikes(like, rows, subject, seed))
    return {*fault};
  if (!fails || find_truncation(ordinary.samples(), ordinary.format())) return found;

  const auto misrounded = std::ranges::count_if(ordinary.samples(), [&](const Sample& each) {
    return each.got != round_to(each.expected.value, ordinary.format());
  });
  if (4 * changed_by_order(*anatomy, problem, ordinary.samples(), subject, seed) <=
      std::max<std::int64_t>(misrounded, 4))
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

Probed probe_rows(const Anatomy& like, Subject& subject, std::uint64_t seed) {
  const formula::SumSite site = *like.normaliser();
  if (site.length == 0) return {{unseen}};
  Probed found =
      probe(like, std::clamp<std::int64_t>((1 << 13) / site.length, 4, 64), subject, seed);
  if (found.sums.state != narrow) found.accumulator.reset();
  const auto is_along_rows = [&](const formula::SumSite& other) {
    return other.length == site.length && other.count == site.count;
  };
  if (found.sums.state == unseen && !std::ranges::all_of(like.sums, is_along_rows))
    found.sums.state = out_of_reach;
  return found;
}

std::optional<Accumulator> measure_short_rows(const Anatomy& like, Subject& subject,
                                              std::uint64_t seed) {
  constexpr std::int64_t terms = 1 << 15;
  const std::optional<std::string> dimension = like.length_dimension(*like.normaliser());
  const Anatomy shortened = dimension ? like.with(*dimension, std::int64_t{8}) : like;
  const Anatomy& rows = shortened.normaliser() ? shortened : like;
  const std::int64_t length = std::max<std::int64_t>(rows.normaliser()->length, 1);
  return probe(rows, std::max<std::int64_t>(terms / length, 4), subject, seed).accumulator;
}

}  // namespace halfcheck
