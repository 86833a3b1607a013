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

void cases(CaseList& list) {
  const std::size_t specials = special_values(list.format()).size();
  list.smoke("special_pairs", "n={}", specials * specials);
  list.standard("near_pairs", "n=65536");
  list.standard("any_pairs", "n=65536");
  add_length_cases(list, "normal");
}

template <class Formula>
Op binary(std::string name, const std::string& x, const std::string& y, Formula formula) {
  const auto pattern = [&](std::string pattern_name, decltype(&fill_any_pairs) fill) {
    return Pattern{std::move(pattern_name), [=](InputBuilder& in) { fill(in, x, y); }};
  };
  return {.name = std::move(name),
          .dimensions = {{"n", 4096}},
          .inputs = {{x, {"*n"}}, {y, {"*n"}}},
          .output = {"out", {"*n"}},
          .patterns = {pattern("special_pairs", fill_special_pairs),
                       pattern("near_pairs", fill_near_pairs), pattern("any_pairs", fill_any_pairs),
                       pattern("normal", fill_normal_pairs)},
          .cases = cases,
          .reference = [=](const Problem& problem, Expectation& expect) {
            expect_each(problem.input(x), problem.input(y), expect, formula);
          }};
}

template <class Compare>
Op comparison(std::string name, std::string_view symbol) {
  Op op = binary(std::move(name), "x", "y",
                 [](double x, double y) { return exact(Compare()(x, y) ? 1 : 0); });
  op.meaning =
      fmt::format("x {} y for each pair. NaN is unordered, and the two zeros are equal.", symbol);
  op.baseline = "Exact.";
  op.output.role = Role::boolean;
  return op;
}

// y - y * y would lose the small results near y = 1, so it is not the baseline.
Op sigmoid_backward() {
  Op op = binary("sigmoid_backward", "grad", "y", [](double grad_value, double y_value) {
    const Estimate grad = exact(grad_value);
    const Estimate y = exact(y_value);
    const Estimate rest = exact(1) - y;
    return either(grad * rest * y, either(grad * y * rest, grad * (y * rest)));
  });
  op.meaning = "The gradient of sigmoid, from its output y.";
  op.baseline = "grad * (1 - y) * y in f32, multiplied in any order.";
  op.patterns.push_back({"probabilities", [](InputBuilder& in) {
                           in.fill("grad", normal_cell);
                           in.fill("y", [](const Cell& cell) {
                             const Draw draw = cell.draw();
                             const double small =
                                 std::ldexp(draw.uniform(), -static_cast<int>(draw.below(14)));
                             return draw.sign() > 0 ? small : 1 - small;
                           });
                         }});
  op.cases = [](CaseList& list) {
    cases(list);
    list.smoke("probabilities", "n=16384");
  };
  return op;
}

}  // namespace

std::vector<Op> binary_ops() {
  return {sigmoid_backward(),
          comparison<std::equal_to<>>("eq", "=="),
          comparison<std::not_equal_to<>>("ne", "!="),
          comparison<std::less<>>("lt", "<"),
          comparison<std::less_equal<>>("le", "<="),
          comparison<std::greater<>>("gt", ">"),
          comparison<std::greater_equal<>>("ge", ">=")};
}

}  // namespace halfcheck
