#include "bounds/functions.hpp"
#include "bounds/sum.hpp"
#include "ops/common/contract_patterns.hpp"
#include "ops/common/elementwise.hpp"
#include "ops/common/reduction_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

struct Row {
  const Tensor& x;
  std::int64_t first;
  std::int64_t cols;

  // `visit` may overwrite the values that it is given.
  template <class Visit>
  void for_each_chunk(Visit visit) const {
    constexpr std::int64_t chunk = 2048;
    AlignedArray<double, chunk> values;
    for (std::int64_t col = 0; col < cols; col += chunk) {
      const std::span<double> part = std::span(values).first(std::min(chunk, cols - col));
      x.read(first + col, part);
      visit(part);
    }
  }

  Sum sum() const {
    Sum result;
    for_each_chunk([&](std::span<double> terms) { result.add_all(terms); });
    return result;
  }

  Addends addends() const {
    Addends result;
    for_each_chunk([&](std::span<double> terms) {
      for (const double term : terms) result.add(term);
    });
    return result;
  }
};

Row row_of(const Problem& problem, std::int64_t row) {
  const std::int64_t cols = problem.integer("cols");
  return {problem.input("x"), row * cols, cols};
}

template <class Describe>
void expect_rows(const Problem& problem, Expectation& expect, std::int64_t width,
                 Describe describe) {
  const Tensor& x = problem.input("x");
  const std::int64_t cols = problem.integer("cols");
  const SumRules rules(expect.contract());
  expect.rows(problem.integer("rows"), width, x.size(), [&](std::int64_t row, Results& out) {
    describe(Row{x, row * cols, cols}, rules, out);
  });
}

template <Estimate (*Reduce)(const Row&, const SumRules&), Addends (*AddendsOfRow)(const Row&)>
void reference(const Problem& problem, Expectation& expect) {
  expect.offer_addends([&problem](std::int64_t row) { return AddendsOfRow(row_of(problem, row)); });
  expect_rows(problem, expect, 1, [](const Row& row, const SumRules& rules, Results& out) {
    out.push(Reduce(row, rules));
  });
}

Estimate sum(const Row& row, const SumRules& rules) { return row.sum().total(rules); }

Estimate mean(const Row& row, const SumRules& rules) {
  return sum(row, rules) / constant(static_cast<double>(row.cols));
}

Addends sum_addends(const Row& row) { return row.addends(); }

Addends mean_addends(const Row& row) {
  return row.addends().times(1 / static_cast<double>(row.cols));
}

// Replaces each value with its squared distance from `centre`, and returns their sum.
HALFCHECK_VECTORISED
double square_about(double centre, std::span<double> values) {
  double total = 0;
  double* const data = values.data();
  const std::size_t size = values.size();
#pragma omp simd reduction(+ : total)
  for (std::size_t i = 0; i < size; ++i) {
    data[i] = (data[i] - centre) * (data[i] - centre);
    total += data[i];
  }
  return total;
}

// BLAS divides by the largest element first, which costs each square 2 * 2.5 ulp and the root one
// more product. Only equal powers of two stay exact through that.
Estimate norm(const Row& row, const SumRules& rules) {
  Sum squares{.factors = &format_of(row.x.dtype())};
  row.for_each_chunk([&](std::span<double> values) {
    square_about(0, values);
    squares.add_all(values);
  });
  if (std::isfinite(squares.value) && squares.value > squares.count * squares.quantum) {
    squares.inherited = {0, 7 * f32_ulp * squares.value};
  }
  return sqrt(squares.total(rules));
}

// The root moves by half the sum's relative error.
Addends norm_addends(const Row& row) {
  Addends squares = row.addends();
  const double total = squares.magnitude = square_about(0, squares.values);
  return std::move(squares).times(0.5 / std::sqrt(total));
}

// The error of S = sum((x - mean)^2). Let u be the accumulator's epsilon, M = sum|x|, and s the
// deviation sqrt(S / n).
//
// Each term is rounded up to 7 times, counting a merge's weights, and its add loses up to u S. But
// an add loses no more than its term, and the zeros of x bring small ones. In two passes each
// brings mean^2. To Welford's step k, which rounds to nearest, each brings at most (M / k)^2, so
// together they lose at most M sqrt(2 u S).
//
// Two passes: a mean that is off by d adds n d^2.
//
// Welford: step k rounds the mean by u M / 2k, and later steps shrink that in proportion, so the
// running mean is off by at most u M / 2. Nor does it leave the range of the row, which is under
// 2 sqrt(S). Each of log2(2n) levels of merging may move it 4 ulp more, and a level's means
// average at most M / n. A mean that is off by d
// changes S by up to d (2 D + n d), where D = sum|x - running mean|. That is about n s, and as step
// k's mean is at most M / k, it is under M (2 + log n).
//
// All of these vanish or are squared as s does. E[x^2] - E[x]^2 errs by u mean^2 regardless.
Estimate squared_deviations(double total, const Sum& sum, double n, const SumRules& rules) {
  const double u = rules.epsilon;
  const double spread = std::sqrt(total / n);
  const Estimate centre = sum.total(rules) / constant(n);
  const double zeros = n - sum.count;
  const double in_two_passes = zeros * std::min(u * total, centre.largest() * centre.largest());
  const double in_welford =
      std::min(zeros * u * total / 2, sum.magnitude * std::sqrt(2 * u * total));
  const double adds = sum.count * u * total + std::max(in_two_passes, in_welford);

  const double shift = centre.error;
  const double wander = std::min(u * sum.magnitude / 2, 2 * std::sqrt(total)) +
                        4 * u * std::log2(2 * n) * sum.magnitude / n;
  const double distance = std::min(n * spread, sum.magnitude * (2 + std::log(n)));
  const double centring = std::max(n * shift * shift, wander * (2 * distance + n * wander));

  // Its adds err too, each by no more than its term.
  const double rest = 7 * u * total + centring * (1 + std::min(n * u, 1.0)) + n * rules.underflow;
  // A merge multiplies a squared gap by counts before it divides, which may reach n S.
  if (!(total + adds + rest <= rules.largest) || n * total > formats::f32.max())
    return unjudged(total);
  // A truncating add loses half of its worst case on average.
  return {total, adds + rest, adds / 2 + rest};
}

Estimate variance(const Row& row, const SumRules& rules, double correction) {
  const Sum sum = row.sum();
  const auto n = static_cast<double>(row.cols);
  const double freedom = std::max(n - correction, 0.0);
  if (n == 0 || !std::isfinite(sum.value) || (n == 1 && freedom == 0)) return exact(NAN);
  double total = 0;
  row.for_each_chunk(
      [&](std::span<double> values) { total += square_about(sum.value / n, values); });
  const Estimate deviations = squared_deviations(total, sum, n, rules);
  // Dividing by zero gives NaN or infinity, by whether the sum is just zero.
  if (freedom == 0 && deviations.smallest() == 0) return unjudged(NAN);
  return deviations / constant(freedom);
}

void variance_reference(const Problem& problem, Expectation& expect) {
  const auto correction = static_cast<double>(problem.integer("correction"));
  expect_rows(problem, expect, 1, [&](const Row& row, const SumRules& rules, Results& out) {
    out.push(variance(row, rules, correction));
  });
}

// The bound of a sum only grows with more terms, so the bound at a run's end serves all of it.
// Later outputs inherit the errors of earlier ones, so even the noise is shared.
void push_prefixes(std::span<double> terms, Sum& sum, const SumRules& rules, Results& out) {
  const Sum before = sum;
  sum.add_all(terms);
  const Estimate last = shared_by_row(sum.total(rules));
  if (!std::isfinite(last.value) || sum.magnitude > rules.largest) {
    sum = before;
    for (const double term : terms) {
      sum.add(term);
      out.push(shared_by_row(sum.total(rules)));
    }
    return;
  }
  double running = before.value;
  for (double& term : terms) term = running += term;
  push_vectorised(out, static_cast<int>(terms.size()),
                  [=](std::int64_t i) { return Estimate{terms[i], last.error, last.drift}; });
}

// A run is at most a quarter of what came before it, which keeps that bound near each element's
// own.
void push_scan(const Row& row, const SumRules& rules, Results& out) {
  Sum sum;
  std::size_t done = 0;
  row.for_each_chunk([&](std::span<double> terms) {
    while (!terms.empty()) {
      const std::size_t run = std::clamp<std::size_t>(done / 4, 1, terms.size());
      push_prefixes(terms.first(run), sum, rules, out);
      terms = terms.subspan(run);
      done += run;
    }
  });
}

void cumsum_reference(const Problem& problem, Expectation& expect) {
  expect.offer_addends([&problem](std::int64_t index) {
    const std::int64_t col = index % problem.integer("cols");
    return Row{problem.input("x"), index - col, col + 1}.addends();
  });
  expect_rows(problem, expect, problem.integer("cols"), push_scan);
}

Op over_rows(Op op, double spike_power = 0) {
  op.dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
  op.dimensions = {{"rows", 16}, {"cols", 1024}};
  op.inputs = {{"x", {"*rows", "cols"}}};
  if (op.outputs.empty()) op.outputs = {{"out", {"*rows"}}};
  op.patterns = reduction_patterns(spike_power);
  return op;
}

Op over_squares(Op op, double spike_power = 0) {
  op = over_rows(std::move(op), spike_power);
  remove_exact_contract_patterns(op.patterns);
  return op;
}

}  // namespace

std::vector<Op> reduction_ops() {
  return {
      over_rows({.name = "sum",
                 .meaning = "The sum of each row.",
                 .baseline = "Terms added in f32.",
                 .cases = add_row_sum_cases,
                 .reference = reference<sum, sum_addends>,
                 .formula = formula::Formula({"out = sum(x, -1)"})}),
      over_rows({.name = "mean",
                 .meaning = "The mean of each row. That of an empty row is NaN.",
                 .baseline = "Terms added in f32, and the sum divided in f32.",
                 .cases = add_row_sum_cases,
                 .reference = reference<mean, mean_addends>,
                 .formula = formula::Formula({"out = mean(x, -1)"})},
                1),
      over_squares({.name = "norm",
                    .meaning = "The Euclidean norm of each row.",
                    .baseline = "sqrt(sum(x * x)) in f32. The row may be scaled first.",
                    .cases = add_norm_cases,
                    .reference = reference<norm, norm_addends>,
                    .formula = formula::Formula({"out = sqrt(sum(x * x, -1))"})}),
      over_squares({.name = "var",
                    .meaning = "sum((x - mean)^2) / max(cols - correction, 0) for each row.",
                    .baseline = "Two passes in f32, or Welford's updates and merges.",
                    .attributes = {{"correction", Attribute::Kind::integer, 1}},
                    .cases = add_variance_cases,
                    .reference = variance_reference,
                    .formula = formula::Formula({"out = var(x, -1, correction=correction)"})},
                   0.5),
      over_rows({.name = "cumsum",
                 .meaning = "The sum of each element and those before it in its row.",
                 .baseline = "Each output's own terms added in f32.",
                 .outputs = {{"out", {"*rows", "cols"}}},
                 .cases = add_row_sum_cases,
                 .reference = cumsum_reference,
                 .formula = formula::Formula({"out = cumsum(x, -1)"})}),
  };
}

}  // namespace halfcheck
