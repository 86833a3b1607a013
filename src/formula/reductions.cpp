#include <algorithm>

#include "bounds/functions.hpp"
#include "bounds/moments.hpp"
#include "formula/line_reader.hpp"
#include "formula/nodes.hpp"
#include "formula/reordering.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

// Consecutive lines that are read together.
struct Block {
  std::int64_t first;
  std::int64_t lines;
};

// Calls reduce(block, out) for each block of a run of consecutive lines.
template <class Reduce>
StreamPointer in_blocks(const AroundAxis& around, Reduce reduce) {
  const std::int64_t width = LineReader::lines_per_block(around);
  const std::int64_t group = around.inner > 1 ? around.inner : around.outer;
  return stream_of([=, reduce = std::move(reduce)](Run run, EstimateSpan out) mutable {
    for (std::int64_t done = 0; done < run.count;) {
      const Block block{run[done], std::min({width, run.count - done, group - run[done] % group})};
      reduce(block, out + done);
      done += block.lines;
    }
  });
}

// The terms of a sum. Products of exact factors are kept as such, since a tensor core may form
// them, unless they are squares.
class Terms {
 public:
  Terms(Engine& engine, const Node& sum, Windows* windows = nullptr)
      : extent_(engine.graph().operand(sum, 0).shape[sum.axis]),
        is_computed_(!engine.is_exact(sum.operands[0])) {
    const Graph& graph = engine.graph();
    const Node& term = graph.operand(sum, 0);
    const bool is_product = term.kind == Kind::multiply && term.domain == Domain::real &&
                            engine.is_exact(term.operands[0]) && engine.is_exact(term.operands[1]);
    first_ = std::make_unique<LineReader>(engine, is_product ? term.operands[0] : sum.operands[0],
                                          sum.axis, windows);
    if (!is_product) return;
    const bool is_square = term.operands[0] == term.operands[1];
    if (!is_square)
      second_ = std::make_unique<LineReader>(engine, term.operands[1], sum.axis, windows);
    factors_ = &format_of(format_behind(graph, term.operands[0]));
    aligned_as_ = is_square ? &formats::f32 : factors_;
  }

  std::vector<Sum> sums(Block block) {
    std::vector<Sum> sums(block.lines);
    for_each_chunk(block,
                   [&](std::int64_t line, EstimateSpan a, EstimateSpan b, std::size_t count) {
                     if (factors_ == nullptr)
                       return add_terms(sums[line], a, static_cast<std::int64_t>(count));
                     sums[line].add_products({a.value, count}, {b.value, count}, *aligned_as_);
                     sums[line].factors = factors_;
                   });
    return sums;
  }

  Addends addends(std::int64_t line) {
    Addends all;
    for_each_chunk({line, 1}, [&](std::int64_t, EstimateSpan a, EstimateSpan b, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i)
        factors_ == nullptr ? all.add(a.value[i])
                            : all.add_product(a.value[i], b.value[i], *aligned_as_);
    });
    return all;
  }

 private:
  // Whether computed infinities of both signs meet depends on how a kernel arranges the formula.
  void add_terms(Sum& sum, EstimateSpan terms, std::int64_t count) const {
    const bool was_nan = std::isnan(sum.value);
    add_estimates(sum, terms, count);
    if (is_computed_ && !was_nan && std::isnan(sum.value) &&
        std::none_of(terms.value, terms.value + count, [](double x) { return std::isnan(x); }))
      sum.inherited.error = infinity;
  }

  template <class Visit>
  void for_each_chunk(Block block, Visit visit) {
    const std::int64_t chunk = std::max<std::int64_t>(RowChunks::chunk_size / block.lines, 256);
    const std::int64_t most = block.lines * extent_ <= Batch::capacity ? Batch::capacity : chunk;
    for (std::int64_t first = 0; first < extent_; first += most) {
      const std::int64_t count = std::min(most, extent_ - first);
      const EstimateSpan a = first_->read(block.first, block.lines, first, count);
      const EstimateSpan b = second_ ? second_->read(block.first, block.lines, first, count) : a;
      for (std::int64_t line = 0; line < block.lines; ++line)
        visit(line, a + line * count, b + line * count, count);
    }
  }

  std::int64_t extent_;
  bool is_computed_;
  std::unique_ptr<LineReader> first_;
  std::unique_ptr<LineReader> second_;
  const FloatFormat* factors_ = nullptr;
  const FloatFormat* aligned_as_ = nullptr;
};

Estimate total_of(const Sum& sum, const Node& node, const SumRules& rules) {
  return node.domain == Domain::real ? sum.total(rules) : Estimate{sum.value, sum.inherited.error};
}

StreamPointer open_sum(Engine& engine, NodeId id, const AroundAxis& around, Windows* windows) {
  const Node& node = engine.graph()[id];
  // Blocks that share a column usually join their sums by atomic adds.
  const SumRules rules(engine.contract(), around.inner > 1 ? Adds::maybe_atomic : Adds::ordinary);
  const Estimate count = constant(static_cast<double>(around.extent));
  const double ulps = ulps_of_distributing(engine.graph(), id);
  return in_blocks(around, [=, &node, terms = Terms(engine, node, windows)](
                               Block block, EstimateSpan out) mutable {
    std::int64_t line = 0;
    for (const Sum& sum : terms.sums(block)) {
      const Estimate total = total_of(sum, node, rules);
      const Estimate result = node.kind == Kind::mean ? total / count : total;
      out.set(line++, ulps > 0 ? computed(result.value, ulps, Influence{result, 1}) : result);
    }
  });
}

// Errors e in x move the mean by mean(e), and the squared deviations by 2 sum(|x - mean| e) +
// sum(e^2).
HALFCHECK_VECTORISED
Estimate inherit_moment(const EstimateSpan x, std::int64_t size, const Estimate& own, double mean,
                        double is_square) {
  double error = 0;
  double drift = 0;
  const double share = 1 / static_cast<double>(size);
#pragma omp simd reduction(+ : error, drift)
  for (std::int64_t i = 0; i < size; ++i) {
    const auto moved = [&](double by) {
      const double of_square = by * (2 * std::abs(x.value[i] - mean) + by);
      return is_square > 0 ? of_square : by * share;
    };
    error += overflows_f32(x[i]) ? infinity : x.error[i] == 0 ? 0 : moved(x.error[i]);
    drift += moved(shared_by_row(x[i]).drift);
  }
  if (error == infinity) return unjudged(own.value);
  return std::isfinite(own.value) ? Estimate{own.value, own.error + error, own.drift + drift} : own;
}

Estimate moment(Kind kind, EstimateSpan x, std::int64_t size, const SumRules& rules) {
  const auto [mean, variance] = mean_and_variance(RowChunks::of(x.value, size), rules);
  const auto n = static_cast<double>(size);
  const Estimate squares = {variance.value * n, variance.error * n, variance.drift * n};
  const Estimate own = kind == Kind::mean ? mean : squares;
  if (kind == Kind::mean && std::isnan(mean.value)) {
    // Where the plain mean is infinite, Welford's is NaN.
    Sum sum;
    add_estimates(sum, x, size);
    if (std::isinf(sum.value)) return unjudged(sum.value);
  }
  return is_exact(x, size) ? own
                           : inherit_moment(x, size, own, mean.value, one_if(kind != Kind::mean));
}

HALFCHECK_VECTORISED
Estimate largest(const EstimateSpan x, std::int64_t size) {
  double value = -infinity;
  double high = -infinity;
  double low = -infinity;
  double nans = 0;
  double errors = 0;
#pragma omp simd reduction(max : value, high, low) reduction(+ : nans, errors)
  for (std::int64_t i = 0; i < size; ++i) {
    const double top = x.value[i] + x.error[i];
    const double bottom = x.value[i] - x.error[i];
    value = x.value[i] > value ? x.value[i] : value;
    high = top > high ? top : high;
    low = bottom > low ? bottom : low;
    nans += one_if(std::isnan(x.value[i]));
    errors += x.error[i];
  }
  if (errors == infinity) return unjudged(value);
  if (nans > 0 || !std::isfinite(value)) return exact(nans > 0 ? NAN : value);
  return {value, std::max(high - value, value - low)};
}

// max + log(sum). A kernel that works in base 2 rounds the maximum three more times. Where the
// maximum is infinite, kernels give either infinity or NaN.
Estimate log_sum_exp(EstimateSpan x, std::int64_t size, const SumRules& rules) {
  const LogitRow row = sum_exponentials(RowChunks::of(x.value, size), rules);
  const LogitErrors inherited(x, size, row);
  const bool has_nan =
      std::any_of(x.value, x.value + size, [](double each) { return std::isnan(each); });
  if (inherited.error == infinity || (std::isinf(row.max) && !has_nan)) return unjudged(row.max);
  if (has_nan) return exact(NAN);
  const Estimate own = widened(exact(row.max) + log(row.sum), 2 * f32_ulp * std::abs(row.max));
  return {own.value, own.error + inherited.error, own.drift + inherited.drift};
}

Estimate reduced(Kind kind, EstimateSpan x, std::int64_t size, const SumRules& rules) {
  if (kind == Kind::amax) return largest(x, size);
  return kind == Kind::logsumexp ? log_sum_exp(x, size, rules) : moment(kind, x, size, rules);
}

}  // namespace

// The mean beside a variance may be Welford's.
bool is_plain_sum(const Graph& graph, const Node& node) {
  const auto is_its_variance = [&](const Node& other) {
    return other.kind == Kind::squared_deviations && other.operands == node.operands &&
           other.axis == node.axis;
  };
  return node.kind == Kind::sum ||
         (node.kind == Kind::mean && std::ranges::none_of(graph.nodes, is_its_variance));
}

StreamPointer open_reduction(Engine& engine, NodeId id, Windows* windows) {
  const Node& node = engine.graph()[id];
  const AroundAxis around(engine.graph().operand(node, 0).shape, node.axis);
  if (is_plain_sum(engine.graph(), node)) return open_sum(engine, id, around, windows);
  return in_blocks(
      around, [kind = node.kind, size = around.extent, rules = SumRules(engine.contract()),
               reader = std::make_unique<LineReader>(engine, node.operands[0], node.axis, windows)](
                  Block block, EstimateSpan out) {
        const EstimateSpan all = reader->read(block.first, block.lines, 0, size);
        for (std::int64_t line = 0; line < block.lines; ++line)
          out.set(line, reduced(kind, all + line * size, size, rules));
      });
}

Addends reduction_addends(Engine& engine, const Node& sum, std::int64_t line) {
  const auto count = static_cast<double>(engine.graph().operand(sum, 0).shape[sum.axis]);
  return Terms(engine, sum).addends(line).times(sum.kind == Kind::mean ? 1 / count : 1);
}

void describe_index_add(Engine& engine, NodeId id, Expectation& expect) {
  const Node& node = engine.graph()[id];
  const AroundAxis around(node.shape, node.axis);
  const SumRules rules(engine.contract(), Adds::maybe_atomic);
  const std::optional<std::vector<std::int64_t>> goals = destinations(engine, node);
  const std::int64_t slices = engine.graph().operand(node, 1).size();
  std::vector<std::vector<std::int64_t>> origins(around.extent);
  for (std::int64_t slice = 0; goals && slice < slices; ++slice) {
    if ((*goals)[slice] >= 0) origins[(*goals)[slice]].push_back(slice);
  }
  const auto describe = [&](std::int64_t first, std::int64_t end, Results& results) {
    Reading reading;
    const StreamPointer before = engine.open(node.operands[0], reading);
    const StreamPointer source = engine.open(node.operands[2], reading);
    std::vector<Sum> sums;
    Batch terms;
    for (std::int64_t line = first; line < end; ++line) {
      for (std::int64_t place = 0; place < around.inner; place += Batch::capacity) {
        sums.assign(std::min<std::int64_t>(Batch::capacity, around.inner - place), {});
        const auto add = [&](Stream& stream, std::int64_t its_line) {
          stream.read({its_line * around.inner + place, std::ssize(sums)}, terms.span());
          for (int i = 0; i < std::ssize(sums); ++i) sums[i].add(terms[i]);
        };
        add(*before, line);
        for (const std::int64_t slice : origins[line % around.extent])
          add(*source, line / around.extent * slices + slice);
        for (Sum& sum : sums) {
          if (sum.inherited.error > 0)
            sum.quantum = std::min(sum.quantum, formats::f32.min_normal());
          results.push(goals ? total_of(sum, node, rules) : unjudged(sum.value));
        }
      }
    }
  };
  Reading reading;
  for (const NodeId each : node.operands) engine.open(each, reading);
  expect.ranges(around.outer * around.extent, around.inner, engine.graph().operand(node, 2).size(),
                describe);
}

}  // namespace halfcheck::formula
