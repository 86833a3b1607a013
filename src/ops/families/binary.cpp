#include "bounds/activations.hpp"
#include "inputs/values.hpp"
#include "ops/common/elementwise.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

void fill_special_pairs(InputBuilder& in, const std::string& x, const std::string& y) {
  const std::vector<double> specials = special_values(format_of(in.problem().dtype));
  const std::size_t count = specials.size();
  in.fill(x, [&](const Cell& cell) { return specials[cell.index % count]; });
  in.fill(y, [&](const Cell& cell) { return specials[cell.index / count % count]; });
}

// y is x or -x, or up to two steps from it.
void fill_near_pairs(InputBuilder& in, const std::string& x, const std::string& y) {
  fill_every_value(in, x);
  const Tensor& first = in.tensor(x);
  in.fill(y, [&](const Cell& cell) {
    const Draw draw = cell.draw();
    const int steps = static_cast<int>(draw.below(5)) - 2;
    return (draw.uniform() < 0.25 ? -1 : 1) * neighbour(first.at(cell.index), steps, cell.format);
  });
}

void fill_any_pairs(InputBuilder& in, const std::string& x, const std::string& y) {
  fill_every_value(in, y);
  in.fill_bits(
      x, [](const Cell& cell) { return cell.draw().below(std::int64_t{1} << cell.format.bits()); });
}

// One pair in four is equal.
void fill_normal_pairs(InputBuilder& in, const std::string& x, const std::string& y) {
  in.fill(x, normal_cell);
  const Tensor& first = in.tensor(x);
  in.fill(y, [&](const Cell& cell) {
    return cell.draw().below(4) == 0 ? first.at(cell.index) : normal_cell(cell);
  });
}

// Operands a few binades apart, whose sums and products often fall on or beside a tie.
void fill_tie_pairs(InputBuilder& in, const std::string& x, const std::string& y) {
  in.fill(x, [](const Cell& cell) { return full_significand(cell.draw(), cell.format); });
  in.fill(y, [](const Cell& cell) {
    const Draw draw = cell.draw();
    const auto binades = static_cast<int>(draw.below(cell.format.fraction_bits + 3));
    return draw.sign() * std::ldexp(1 + std::floor(4 * draw.uniform()) / 4, -binades);
  });
}

void add_cases(CaseList& list, std::string_view settings = "") {
  const std::size_t specials = special_values(list.format()).size();
  list.smoke("special_pairs", "n={},{}", specials * specials, settings);
  list.standard("near_pairs", "n=65536,{}", settings);
  list.standard("any_pairs", "n=65536,{}", settings);
  list.standard("tie_pairs", "n=4099,{}", settings);
  list.standard("tie_pairs", "n=1024,offset=1,{}", settings);
  add_length_cases(list, "normal", settings, 2);
}

Op binary(Op op, const std::string& x = "x", const std::string& y = "y") {
  const auto pattern = [&](std::string pattern_name, decltype(&fill_any_pairs) fill) {
    return Pattern{std::move(pattern_name), [=](InputBuilder& in) { fill(in, x, y); }};
  };
  op.dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
  op.dimensions = {{"n", 4096}};
  op.inputs = {{x, {"*n"}}, {y, {"*n"}}};
  op.outputs = {{"out", {"*n"}}};
  op.patterns =
      joined({pattern("special_pairs", fill_special_pairs), pattern("near_pairs", fill_near_pairs),
              pattern("any_pairs", fill_any_pairs), pattern("tie_pairs", fill_tie_pairs),
              pattern("normal", fill_normal_pairs), extremes_pattern(x, y)},
             op.patterns);
  if (!op.cases) op.cases = [](CaseList& list) { add_cases(list); };
  return op;
}

template <class Compare>
Op comparison(std::string name, std::string_view symbol) {
  Op op =
      binary({.name = std::move(name),
              .meaning = fmt::format(
                  "x {} y for each pair. NaN is unordered, and the two zeros are equal.", symbol),
              .baseline = "Exact."});
  op.outputs.front().type = DType::boolean;
  op.formula = formula::Formula({fmt::format("out = x {} y", symbol)});
  op.reference = [](const Problem& problem, Expectation& expect) {
    expect_each(problem.input("x"), problem.input("y"), expect,
                [](double x, double y) { return exact(Compare()(x, y) ? 1 : 0); });
  };
  return op;
}

// f64 and f32 each have over twice the bits of the formats below them, so a sum or a product that
// is rounded there first still rounds rightly. fp8 overflow has two right answers, so it is marked
// as inexact.
template <class Operation>
Op correctly_rounded(std::string_view name, std::string_view symbol) {
  return binary(
      {.name = std::string(name),
       .meaning = fmt::format("x {} y for each pair.", symbol),
       .baseline = "One rounding to nearest, ties to even, bit for bit but for a NaN's payload.",
       .reference =
           [](const Problem& problem, Expectation& expect) {
             const FloatFormat& format = format_of(problem.dtype);
             const double largest = format.max();
             const double leeway = format.bits() > 8 ? 0 : formats::f32.min_normal();
             expect.require_exact_bits();
             expect_each(problem.input("x"), problem.input("y"), expect, [=](double x, double y) {
               const double value = Operation()(x, y);
               return Estimate{value, std::abs(value) > largest ? leeway : 0};
             });
           },
       .formula = formula::Formula({fmt::format("out = x {} y", symbol)})});
}

bool leaves_f32(double x) {
  return (std::abs(x) < infinity ? std::abs(x) : 0) > formats::f32.max();
}

// The approximate divide is within 2.5 ulp. For a finite divisor past 2^126 it multiplies by zero.
void div_reference(const Problem& problem, Expectation& expect) {
  expect_each(problem.input("x"), problem.input("y"), expect, [](double x, double y) {
    const double size = std::abs(x / y);
    const double lost = std::abs(y) > 0x1p126 ? size : 0;
    const double error = 2.5 * std::max(size * f32_ulp, formats::f32.min_subnormal());
    return bounded(x / y, error + lost, lost == infinity);
  });
}

// Three roundings. Whichever product comes first may overflow, or underflow and then be scaled by
// the third factor. y - y * y would lose the small results near y = 1, so it is not the baseline.
void sigmoid_backward_reference(const Problem& problem, Expectation& expect) {
  const double underflow = underflow_error(expect.contract());
  expect_each(problem.input("grad"), problem.input("y"), expect, [=](double grad, double y) {
    const double value = grad * (1 - y) * y;
    const double factor = std::max(std::abs(y), std::abs(1 - y));
    return bounded(value, 3 * f32_ulp * std::abs(value) + underflow * (1 + factor),
                   leaves_f32(factor * std::max(std::abs(grad), factor)));
  });
}

void fill_probabilities(InputBuilder& in) {
  in.fill("grad", normal_cell);
  in.fill("y", [](const Cell& cell) {
    const Draw draw = cell.draw();
    const double small = std::ldexp(draw.uniform(), -static_cast<int>(draw.below(14)));
    return draw.sign() > 0 ? small : 1 - small;
  });
}

// Half an ulp for holding alpha, and one each for the product and the sum.
void axpy_reference(const Problem& problem, Expectation& expect) {
  const double alpha = problem.real("alpha");
  const double masked = alpha == 0 ? 0x1p1000 : 0;
  const double underflow = underflow_error(expect.contract());
  expect_each(problem.input("x"), problem.input("y"), expect, [=](double x, double y) {
    const double product = alpha * x;
    const double value = product + y;
    // A zero alpha masks NaN and infinity.
    const double reach = std::abs(x) < infinity ? product : masked;
    return bounded(value, f32_ulp * (1.5 * std::abs(product) + std::abs(value)) + underflow,
                   leaves_f32(reach));
  });
}

// y all but cancels alpha * x, which leaves the bits that an early rounding drops.
void fill_cancelling_pairs(InputBuilder& in) {
  const double alpha = in.problem().real("alpha");
  in.fill("x", normal_cell);
  const Tensor& x = in.tensor("x");
  in.fill("y", [&](const Cell& cell) { return -alpha * x.at(cell.index) * (1 + 0x1p-14); });
}

void axpy_cases(CaseList& list) {
  add_cases(list, "alpha=-1.7");
  for (const std::string_view alpha : {"0", "1", "-1", "0.3", "2.5", "70001", "0.0000000113"}) {
    list.standard("near_pairs", "n=8199,alpha={}", alpha);
    list.standard("any_pairs", "n=8199,alpha={}", alpha);
  }
  for (const int n : {7, 1031, 66047}) list.standard("cancelling_pairs", "n={},alpha=0.3", n);
}

// What silu(x) may be when it meets y. Unfused code stores it in 16 bits first.
Estimate swiglu_gate(double x, const FloatFormat& format, const Contract& contract) {
  Estimate gate = silu(x, contract);
  if (contract.flush_to_zero && gate.smallest() < format.min_normal()) {
    gate = widened(gate, std::abs(gate.value));
  }
  return format.bits() == 16 ? maybe_rounded(gate, format) : gate;
}

// One more product. x * y may come first and overflow, or underflow and then be divided (1 + 2.5
// ulp); or sigmoid(x) * y, and underflow before x scales it, where the sigmoid is neither 0 nor 1:
// |x| < 128.
void swiglu_reference(const Problem& problem, Expectation& expect) {
  const Tensor& x = problem.input("x");
  const Tensor& y = problem.input("y");
  const FloatFormat& format = format_of(problem.dtype);
  const double underflow = underflow_error(expect.contract());
  const ElementFunction gate(
      x, [&](double value) { return swiglu_gate(value, format, expect.contract()); });
  expect_batches(x.size(), expect, [&](std::int64_t first, int count, Results& results) {
    BatchValues xs;
    BatchValues ys;
    BatchValues gates;
    BatchValues errors;
    x.read(first, std::span(xs).first(count));
    y.read(first, std::span(ys).first(count));
    gate.read(first, count, gates, errors);
    push_vectorised(results, count, [&, underflow](std::int64_t i) {
      const double size = std::abs(gates[i]);
      const double error = (errors[i] + f32_ulp * (size + errors[i])) * std::abs(ys[i]) +
                           underflow * (3.5 + std::min(std::abs(xs[i]), 128.0));
      // An infinite y, times a gate that may be zero, may be anything.
      const double unless_zero = errors[i] >= size ? std::abs(ys[i]) : 0;
      const bool is_masked = std::max(errors[i], unless_zero) == infinity;
      return bounded(gates[i] * ys[i], error, is_masked || leaves_f32(xs[i] * ys[i]));
    });
  });
}

void fill_every_gate(InputBuilder& in) {
  fill_every_value(in, "x");
  in.fill("y", normal_cell);
}

}  // namespace

std::vector<Op> binary_ops() {
  return {
      binary({.name = "sigmoid_backward",
              .meaning = "The gradient of sigmoid, from its output y.",
              .baseline = "grad * (1 - y) * y in f32, multiplied in any order.",
              .patterns = {{"probabilities", fill_probabilities}},
              .cases =
                  [](CaseList& list) {
                    add_cases(list);
                    list.smoke("probabilities", "n=16384");
                  },
              .reference = sigmoid_backward_reference,
              .formula = formula::Formula({"out = grad * (1 - y) * y"})},
             "grad"),
      comparison<std::equal_to<>>("eq", "=="),
      comparison<std::not_equal_to<>>("ne", "!="),
      comparison<std::less<>>("lt", "<"),
      comparison<std::less_equal<>>("le", "<="),
      comparison<std::greater<>>("gt", ">"),
      comparison<std::greater_equal<>>("ge", ">="),
      correctly_rounded<std::plus<>>("add", "+"),
      correctly_rounded<std::multiplies<>>("mul", "*"),
      binary({.name = "div",
              .meaning = "x / y for each pair.",
              .baseline = "The approximate divide in f32, which gives 0 for a divisor past 2^126.",
              .reference = div_reference,
              .formula = formula::Formula({"out = x / y"})}),
      binary({.name = "swiglu",
              .meaning = "silu(x) * y for each pair.",
              .baseline = "x * sigmoid(x) * y in f32, multiplied in any order. silu(x) may be "
                          "rounded to a 16-bit dtype first.",
              .patterns = {{"every_value", fill_every_gate}},
              .cases =
                  [](CaseList& list) {
                    add_cases(list);
                    list.standard("every_value", "n=65536");
                  },
              .reference = swiglu_reference,
              .formula = formula::Formula(
                  {"gate = silu(x)",
                   "out = (cast(gate, dtype) if dtype == f16 or dtype == bf16 else gate) * y"})}),
      binary({.name = "axpy",
              .meaning = "alpha * x + y for each pair.",
              .baseline = "alpha * x + y in f32, fused or not, with alpha held in f32.",
              .attributes = {{"alpha", Attribute::Kind::real, 1.0}},
              .patterns = {{"cancelling_pairs", fill_cancelling_pairs}},
              .cases = axpy_cases,
              .reference = axpy_reference,
              .formula = formula::Formula({"out = alpha * x + y"})}),
  };
}

}  // namespace halfcheck
