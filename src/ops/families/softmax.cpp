#include "bounds/expectation.hpp"
#include "bounds/functions.hpp"
#include "bounds/product/dot_product.hpp"
#include "bounds/vector_exp.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/logits.hpp"
#include "ops/common/sum_cases.hpp"
#include "ops/families/families.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

HALFCHECK_VECTORISED
void push_probabilities(std::span<const double> x, const double* powers, const LogitRow row,
                        Results& results) {
  const Probabilities probability(row);
  if (powers != nullptr)
    return results.push_each(std::ssize(x), [&](auto i) { return probability(x[i], powers[i]); });
  results.push_each(std::ssize(x),
                    [&](auto i) { return probability(x[i], vector_exp(x[i] - row.max)); });
}

HALFCHECK_VECTORISED
void push_log_probabilities(std::span<const double> x, const LogitRow row, Results& results) {
  const Estimate log_sum = log(row.sum);
  results.push_each(std::ssize(x),
                    [&](std::int64_t i) { return log_probability(x[i], row, log_sum); });
}

void softmax_rows(RowReader& x, std::int64_t first, std::int64_t end, const SumRules& rules,
                  Results& results) {
  // A row too long for the cache has its exponentials taken again.
  AlignedValues powers(x.cols() <= RowReader::window_size ? x.cols() : 0);
  for (std::int64_t row = first; row < end; ++row) {
    const LogitRow logits = sum_exponentials(x, row, rules, powers);
    x.for_each_chunk(row, [&](std::int64_t col, auto values) {
      push_probabilities(values, powers.empty() ? nullptr : &powers[col], logits, results);
    });
  }
}

void log_softmax_rows(RowReader& x, std::int64_t first, std::int64_t end, const SumRules& rules,
                      Results& results) {
  for (std::int64_t row = first; row < end; ++row) {
    const LogitRow logits = sum_exponentials(x, row, rules);
    x.for_each_chunk(
        row, [&](std::int64_t, auto values) { push_log_probabilities(values, logits, results); });
  }
}

using PushRows = decltype(&softmax_rows);

void forward(const Problem& problem, Expectation& expect, PushRows push) {
  const SumRules rules(expect.contract());
  expect.ranges(problem.integer("rows"), problem.integer("cols"), problem.input("x").size(),
                [&](std::int64_t first, std::int64_t end, Results& results) {
                  RowReader x(problem, "x");
                  push(x, first, end, rules, results);
                });
}

Op forward_op(const std::string& name, std::string meaning, const std::string& baseline,
              PushRows push) {
  return {
      .name = name,
      .meaning = std::move(meaning) +
                 " A row that holds NaN or infinity, or only minus infinity, is all NaN.",
      .baseline = baseline + " in f32. The sum may be online, and log2(e) may be folded in.",
      .dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2},
      .dimensions = {{"rows", 8}, {"cols", 1024}},
      .inputs = {{"x", {"*rows", "cols"}}},
      .outputs = {{"out", {"*rows", "cols"}}},
      .patterns = logit_patterns(),
      .cases = [](CaseList& list) { add_row_cases(list, logit_cases()); },
      .reference = [=](const Problem& problem,
                       Expectation& expect) { forward(problem, expect, push); },
      .formula = formula::Formula({"out = " + name + "(x, -1)"}),
  };
}

// y (grad - dot), or y grad - y dot. Either way two roundings act on at most |y| (|grad| + |dot|),
// and each product may be lost below f32's normal range.
HALFCHECK_VECTORISED
void push_gradients(std::span<const double> grad, std::span<const double> y, const Estimate dot,
                    Results& results) {
  results.push_each(std::ssize(y), [&](std::int64_t i) -> Estimate {
    const double size = std::abs(y[i]);
    const double parts = size * (std::abs(grad[i]) + dot.largest());
    const double own = parts > formats::f32.max()
                           ? infinity
                           : 2 * f32_ulp * parts + std::min(parts, 2 * formats::f32.min_normal());
    return {y[i] * (grad[i] - dot.value), own + size * dot.error, own + size * dot.drift};
  });
}

void push_gradient_row(RowReader& grad, RowReader& y, std::int64_t row, const SumRules& rules,
                       const FloatFormat& format, Results& results) {
  Sum products;
  y.for_each_chunk(row, [&](std::int64_t first, auto ys) {
    products.add_products(grad.chunk(row, first), ys, format);
  });
  const Estimate dot = shared_by_row(products.total(rules));
  y.for_each_chunk(row, [&](std::int64_t first, auto ys) {
    const std::span<const double> grads = grad.chunk(row, first);
    if (dot.largest() <= formats::f32.max()) return push_gradients(grads, ys, dot, results);
    for (std::size_t i = 0; i < ys.size(); ++i) {
      const Estimate gradient = exact(ys[i]) * (exact(grads[i]) - dot);
      // An infinite y gives NaN if it is multiplied in, and infinity if not.
      results.push(std::isinf(ys[i]) ? unjudged(gradient.value) : gradient);
    }
  });
}

void backward(const Problem& problem, Expectation& expect) {
  expect.offer_addends([&problem](std::int64_t index) {
    const Tensor& y = problem.input("y");
    const std::int64_t cols = problem.integer("cols");
    const std::int64_t first = index - index % cols;
    return dot_addends({problem.input("grad"), first}, {y, first}, cols).times(y.at(index));
  });
  const SumRules rules(expect.contract());
  expect.ranges(problem.integer("rows"), problem.integer("cols"), 2 * problem.input("y").size(),
                [&](std::int64_t first, std::int64_t end, Results& results) {
                  RowReader grad(problem, "grad");
                  RowReader y(problem, "y");
                  for (std::int64_t row = first; row < end; ++row)
                    push_gradient_row(grad, y, row, rules, format_of(problem.dtype), results);
                });
}

void fill_sums(InputBuilder&, const SumInputs& sums) {
  sums.terms("grad", along_row);
  sums.factors("y", along_row);
}

// As in training: y adds up to about 1, and what the gradients have in common cancels.
void fill_probabilities(InputBuilder& in) {
  in.fill("y", [](const Cell& cell) {
    const double root = cell.draw().uniform();
    return 3 * root * root / static_cast<double>(cell.cols);
  });
  in.fill("grad", [](const Cell& cell) { return by_row(cell, {0, 4, -64}) + normal_cell(cell); });
}

std::string backward_settings(const SumCase& sum) {
  return fmt::format("rows={},cols={}", std::min<std::int64_t>(sum.width, 8), sum.length);
}

void backward_cases(CaseList& list) {
  add_sum_cases(list, backward_settings);
  for (const int cols : {2, 32, 63, 127, 128, 256, 511, 512, 513, 1023, 2047, 2048, 2049}) {
    list.standard("probabilities", "rows=5,cols={}", cols);
  }
  list.standard("normal", "rows=0,cols=8");
  list.standard("probabilities", "rows=65539,cols=2");
  for (const auto* pattern : {"cancelling", "huge_partials", "last_bits", "infinity"}) {
    list.standard(pattern, "rows=3,cols=264,offset=1");
  }
  list.standard("sparse", "rows=2,cols=4104,offset=1");
  list.full("probabilities", "rows=4096,cols=4096");
  add_large_row_cases(list, joined(large_sum_patterns, {"probabilities"}), {"", "offset=1"});
}

}  // namespace

std::vector<Op> softmax_ops() {
  return {
      forward_op("softmax", "exp(x) over its row's sum.", "exp(x - max) / sum", softmax_rows),
      forward_op("log_softmax", "The logarithm of softmax.", "(x - max) - log(sum)",
                 log_softmax_rows),
      {
          .name = "softmax_backward",
          .meaning = "The gradient of softmax's input, from its output y: y * (grad - the row's "
                     "sum of grad * y).",
          .baseline = "That formula in f32, with y multiplied in or out.",
          .dimensions = {{"rows", 8}, {"cols", 1024}},
          .inputs = {{"grad", {"*rows", "cols"}}, {"y", {"*rows", "cols"}}},
          .outputs = {{"out", {"*rows", "cols"}}},
          .patterns = joined(summing_patterns(fill_sums), {{"probabilities", fill_probabilities}}),
          .cases = backward_cases,
          .reference = backward,
          .formula = formula::Formula({"dot = sum(grad * y, -1)", "out = y * (grad - dot)"}),
      },
  };
}

}  // namespace halfcheck
