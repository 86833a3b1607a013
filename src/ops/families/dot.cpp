#include "bounds/expectation.hpp"
#include "bounds/product/dot_product.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/sum_cases.hpp"
#include "ops/families/families.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

void reference(const Problem& problem, Expectation& expect) {
  const Strided x{problem.input("x"), 0, problem.integer("incx")};
  const Strided y{problem.input("y"), 0, problem.integer("incy")};
  const std::int64_t n = problem.integer("n");
  const SumRules rules(expect.contract());
  expect.offer_addends([=](std::int64_t) { return dot_addends(x, y, n); });
  expect.rows(1, 1, n,
              [&](std::int64_t, Results& out) { out.push(dot_product(x, y, n).total(rules)); });
}

void fill(InputBuilder& in, const SumInputs& sums) {
  const auto every = [n = in["n"]](std::int64_t stride) {
    return [=](const Cell& cell) -> SumPlace {
      return {cell.index % stride == 0 ? cell.index / stride : n, n, 0};
    };
  };
  sums.terms("x", every(in["incx"]));
  sums.factors("y", every(in["incy"]));
}

void cases(CaseList& list) {
  add_sum_cases(list, [](const SumCase& sum) { return fmt::format("n={}", sum.length); });
  list.standard("normal", "n=0");
  // One output is one trial, so inputs that expose a fault only by chance come several times.
  for (const int n : {5, 15, 16, 17, 32, 127, 640, 2047, 16384}) {
    list.standard("sparse", "n={}", n);
    list.standard("cancelling", "n={}", n);
  }
  for (const int n : {1, 2, 3, 4, 8}) list.standard("wide_range", "n={}", n);
  for (const std::string_view layout : {"incx=2", "incy=3", "incx=3,incy=2", "offset=1"}) {
    list.smoke("cancelling", "n=264,{}", layout);
    add_essential_sum_cases(
        list, [&](const SumCase& sum) { return fmt::format("n={},{}", sum.length, layout); });
  }
  list.full("cancelling", "n=32769,incx=65537");
  std::vector<std::string> options = {"", "incx=2", "incy=3", "offset=1"};
  for (const std::string& type : list.op().find_attribute("out_dtype")->choices) {
    if (type != name_of(list.dtype())) options.push_back("out_dtype=" + type);
  }
  add_large_flat_cases(list, {"cancelling", "sparse", "tail_terms", "tail_factors"}, options);
}

}  // namespace

std::vector<Op> dot_ops() {
  return {{
      .name = "dot",
      .meaning = "The sum of x[i * incx] * y[i * incy] for i below n.",
      .baseline = "Products formed and added in f32.",
      .dimensions = {{"n", 4096}},
      .inputs = {{"x", {"n > 0 ? 1 + (n - 1) * incx : 0"}},
                 {"y", {"n > 0 ? 1 + (n - 1) * incy : 0"}}},
      .attributes = {{"incx", Attribute::Kind::integer, 1},
                     {"incy", Attribute::Kind::integer, 1},
                     {"out_dtype", Attribute::Kind::choice, {}, {"f32", "f16", "bf16"}}},
      .outputs = {{"out", {}, NamedBy{"out_dtype"}}},
      .patterns = summing_patterns(fill),
      .cases = cases,
      .check_case =
          [](const Case& recipe) {
            if (recipe.integer("incx") < 1 || recipe.integer("incy") < 1) {
              throw InputError("incx and incy must be at least 1");
            }
          },
      .reference = reference,
      .formula = formula::Formula({"out = sum(x[::incx] * y[::incy], 0)"}),
  }};
}

}  // namespace halfcheck
