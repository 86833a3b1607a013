#include "bounds/sum.hpp"
#include "ops/common/elementwise.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

// `estimate_at` takes the index as a real number.
template <class EstimateAt>
void expect_indexed(const Problem& problem, Expectation& expect, EstimateAt estimate_at) {
  expect_batches(problem.integer("n"), expect, [&](std::int64_t first, int count, Results& out) {
    push_vectorised(out, count, [=, base = static_cast<double>(first)](std::int64_t i) {
      return estimate_at(base + static_cast<int>(i));
    });
  });
}

double quantum_of(double x) { return x == 0 ? infinity : lowest_bit(std::abs(x)); }

// Holding start, step and i in f32 costs half an ulp each, and the product and the sum one each.
// While all are multiples of one power of two that f32 can count in, nothing is rounded.
void arange_reference(const Problem& problem, Expectation& expect) {
  const double start = problem.real("start");
  const double step = problem.real("step");
  const double exact_below = std::min(quantum_of(start), quantum_of(step)) * 0x1p24;
  const double underflow = underflow_error(expect.contract());
  expect_indexed(problem, expect, [=](double i) {
    const double distance = std::abs(i * step);
    const double value = start + i * step;
    const double rounding = f32_ulp * (std::abs(start) / 2 + 2 * distance + std::abs(value));
    return bounded(value, (std::abs(start) + distance < exact_below ? 0 : rounding) + underflow * i,
                   distance > formats::f32.max());
  });
}

// Let t = i / (n - 1), R = |start| + |end| and u be one ulp. The step errs by 4.5 u R / (n - 1):
// a half for the ends, 1 for their difference, 2.5 for the divide and a half for n. Multiplying by
// i makes that 6 u t R. Counting back from the end, where t >= 1/2, adds u |end| / 2 <= u t R for
// holding it. The form start * (1 - t) + end * t stays within those 7, but for 2.5 u |start|.
void linspace_reference(const Problem& problem, Expectation& expect) {
  const double start = problem.real("start");
  const double end = problem.real("end");
  const double last = std::max(static_cast<double>(problem.integer("n")) - 1, 1.0);
  const double reach = std::abs(start) + std::abs(end);
  const bool overflows = std::abs(end - start) > formats::f32.max();
  const double underflow = underflow_error(expect.contract());
  expect_indexed(problem, expect, [=](double i) {
    const double t = i / last;
    const double value = start * (1 - t) + end * t;
    const double ulps = 2.5 * std::abs(start) + 7 * t * reach + std::abs(value);
    return bounded(value, f32_ulp * ulps + underflow * i, overflows);
  });
}

// Indices past 256 and 2,048, at values that every dtype holds.
void add_long_ranges(CaseList& list,
                     const std::function<std::string(double first, double last, int n)>& span) {
  for (const int n : {2, 3, 6, 8, 12, 24, 33, 255, 257, 1024, 1030, 1036, 1048, 4097, 70001,
                      int{aligned_rows * aligned_cols}, int{ragged_rows * ragged_cols}}) {
    list.standard("steps", "n={},{}", n, span(-3.3, 7.1, n));
  }
  const double top = 0.99 * std::min(list.format().max(), 1e30);
  list.standard("steps", "n=515,{}", span(top, -top, 515));
  // These pass the largest value of f16 and fp8.
  list.standard("steps", "n=41,{}", span(-1.5 * top, 1.5 * top, 41));
  const double least = std::max(list.format().min_subnormal(), 1e-30);
  list.standard("steps", "n=130,{}", span(-9 * least, 40 * least, 130));
  list.standard("steps", "n=1024,offset=1,{}", span(1, 2.023, 1024));
  list.full("steps", "n=16777219,{}", span(-100, 300, 16777219));
}

void arange_cases(CaseList& list) {
  list.smoke("steps", "n=1000,step=0.1");
  for (const int n : {0, 1, 7, 256, 258, 2050, 70001}) list.standard("steps", "n={}", n);
  list.standard("steps", "n=4097,start=-300.7,step=0.37");
  list.standard("steps", "n=3001,start=2049,step=-1");
  list.standard("steps", "n=70001,start=-65000,step=1.5");
  list.standard("steps", "n=600,start=0.00001,step=-0.00000003");
  add_long_ranges(list, [](double first, double last, int n) {
    return fmt::format("start={:.6g},step={:.6g}", first, (last - first) / (n - 1));
  });
}

void linspace_cases(CaseList& list) {
  list.smoke("steps", "n=1000");
  for (const int n : {0, 1, 7}) list.standard("steps", "n={},start=2.7,end=-5", n);
  list.standard("steps", "n=9,start=0.3,end=0.3");
  list.standard("steps", "n=4097,start=-300.7,end=401.3");
  list.standard("steps", "n=70001,start=400,end=-0.5");
  add_long_ranges(list, [](double first, double last, int) {
    return fmt::format("start={:.6g},end={:.6g}", first, last);
  });
}

Op range(Op op, std::string second_attribute) {
  op.dtypes = {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2};
  op.dimensions = {{"n", 4096}};
  op.attributes = {{"start", Attribute::Kind::real, 0.0},
                   {std::move(second_attribute), Attribute::Kind::real, 1.0}};
  op.outputs = {{"out", {"n"}}};
  op.patterns = {{"steps", [](InputBuilder&) {}}};
  return op;
}

}  // namespace

std::vector<Op> range_ops() {
  return {range({.name = "arange",
                 .meaning = "start + i * step for i below n.",
                 .baseline = "start + i * step in f32, with start, step and i held in f32.",
                 .cases = arange_cases,
                 .reference = arange_reference,
                 .formula = formula::Formula({"out = start + arange(n) * step"})},
                "step"),
          range({.name = "linspace",
                 .meaning = "n evenly spaced values from start to end. One value is start.",
                 .baseline = "start + i * ((end - start) / (n - 1)) in f32. The second half may "
                             "count back from end, or the two ends may be blended.",
                 .cases = linspace_cases,
                 .reference = linspace_reference,
                 .formula = formula::Formula({"step = (end - start) / maximum(n - 1, 1)",
                                              "out = start + arange(n) * step"})},
                "end")};
}

}  // namespace halfcheck
