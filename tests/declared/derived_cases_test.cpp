#include <gmock/gmock.h>

#include <random>

#include "ops.hpp"
#include "ops/contract_cases.hpp"
#include "selftest/audit.hpp"

namespace halfcheck {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::Ge;
using testing::Le;

std::vector<Case> cases_of(const Op& op, Size size = Size::standard) {
  return standard_cases(op, DType::f16, size, 1);
}

std::vector<double> drawn(const Distribution& values, std::string_view settings,
                          std::uint64_t seed) {
  const Op op = formula_op({{"i", {"n"}, Role::index}}, {"n"}, {"out = i * 1.0"},
                           {.values = {{"i", values}}});
  const Problem problem = problem_of(op, "normal", settings, seed);
  op.check_inputs(problem);
  return problem.input("i").values();
}

TEST(IndexKinds, KeepTheirPromises) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 60; ++trial) {
    const auto n = static_cast<int>(4 + random() % 40);
    const auto rows = static_cast<int>(n + random() % 3 * 50);
    const std::string shape = fmt::format("n={},rows={}", n, rows);

    const auto distinct = drawn({ValuesKind::distinct, {{"high", "rows"}}}, shape, trial);
    EXPECT_EQ(std::set(distinct.begin(), distinct.end()).size(), n);
    EXPECT_THAT(distinct, AllOf(Contains(0), Contains(rows - 1), Each(AllOf(Ge(0), Le(rows - 1)))));

    auto slots = drawn({ValuesKind::distinct, {{"high", "rows"}, {"padding", "-1"}}}, shape, trial);
    EXPECT_GT(std::erase(slots, -1), 0);
    EXPECT_EQ(std::set(slots.begin(), slots.end()).size(), slots.size());

    const auto sorted = drawn({ValuesKind::sorted, {{"low", "2"}, {"high", "rows"}}}, shape, trial);
    EXPECT_TRUE(std::ranges::is_sorted(sorted) && sorted.front() >= 2 && sorted.back() < rows);

    EXPECT_THAT(drawn({ValuesKind::lengths, {{"max", "rows"}}}, shape, trial),
                AllOf(Contains(1), Contains(rows), Each(AllOf(Ge(1), Le(rows)))));

    const auto sums =
        drawn({ValuesKind::prefix_sums,
               {{"total", "rows"}, {"min_step", "1"}, {"max_step", "cdiv(rows, n - 1) + 2"}}},
              shape, trial);
    EXPECT_EQ(sums.front(), 0);
    EXPECT_EQ(sums.back(), rows);
    for (int i = 1; i < n; ++i)
      EXPECT_THAT(sums[i] - sums[i - 1], AllOf(Ge(1), Le((rows + n - 2) / (n - 1) + 2)));
  }
}

TEST(IndexKinds, RefuseAShapeWithNoRoom) {
  const Op op =
      formula_op({{"x", matrix}, {"i", {"n"}, Role::index}}, {"n", "cols"}, {"out = x[i]"},
                 {.values = {{"i", {ValuesKind::distinct, {{"high", "rows"}}}}}});
  Case recipe(op, DType::f16, "normal");
  recipe.apply("n=7");
  EXPECT_THROW(recipe.validate(), InputError);
  // The list makes room.
  EXPECT_TRUE(std::ranges::any_of(cases_of(op),
                                  [](const Case& each) { return each.integer("n") > 65535; }));
}

TEST(StoredIndices, MustNotScatterTwiceOrPastTheEnd) {
  const Op op = formula_op({{"x", matrix}, {"y", {"n", "cols"}}, {"i", {"n"}, Role::index}}, matrix,
                           {"out = index_copy(x, 0, i, y)"},
                           {.values = {{"i", {ValuesKind::distinct, {{"high", "rows"}}}}}});
  Problem problem = problem_of(op, "normal");
  const auto check = [&](const std::vector<double>& indices) {
    problem.inputs.at("i").write(0, indices);
    op.check_inputs(problem);
  };
  EXPECT_NO_THROW(check({5, -1, -1, 0}));
  EXPECT_THROW(check({5, 1, 5, 0}), InputError);
  EXPECT_THROW(check({6, 1, 2, 0}), InputError);
}

TEST(DerivedPatterns, RespectDeclaredValues) {
  const Op op =
      formula_op({{"x", matrix}, {"w", {"cols"}}, {"y", matrix}}, {"rows"},
                 {"out = sum(x[:, :4] * w[:4], -1) + logsumexp(y + w, -1) + amax(y * w, -1)"},
                 {.values = {{"w", {ValuesKind::uniform, {{"low", "3"}, {"high", "5"}}}},
                             {"y", {ValuesKind::finite}}}});
  ASSERT_GT(op.patterns.size(), 50);
  for (const Pattern& pattern : op.patterns) {
    const Problem problem = problem_of(op, pattern.name);
    EXPECT_THAT(problem.input("w").values(), Each(AllOf(Ge(3), Le(5)))) << pattern.name;
    EXPECT_THAT(problem.input("y").values(), Each(AllOf(Ge(-65504), Le(65504)))) << pattern.name;
  }
}

TEST(DerivedPatterns, UseTheRangeOfEachType) {
  using enum DType;
  for (const auto& [dtype, least_distinct] :
       std::initializer_list<std::pair<DType, std::size_t>>{{e4m3, 60},
                                                            {e2m1, 14},
                                                            {e8m0, 7},
                                                            {i8, 240},
                                                            {u8, 240},
                                                            {i4, 16},
                                                            {u4, 16},
                                                            {boolean, 2}}) {
    const Op op = formula_op({{"x", matrix, dtype}}, matrix, {"out = x * 1.0"});
    const std::vector<double> values = problem_of(op, "normal", "cols=400").input("x").values();
    EXPECT_GE(std::set(values.begin(), values.end()).size(), least_distinct) << name_of(dtype);
    EXPECT_THAT(values, Each(AllOf(Ge(lowest_value(dtype)), Le(largest_value(dtype)))));
  }
}

TEST(DerivedPatterns, PutAQuantisersOperandOnMidpoints) {
  const Op op =
      formula_op({{"x", matrix}}, matrix, {"out = cast(x / (amax(abs(x), -1) / 127), i8)"});
  const std::vector<double> x = problem_of(op, "midpoints", "rows=1,cols=400").input("x").values();
  EXPECT_THAT(x, AllOf(Contains(127), Each(AllOf(Ge(-127), Le(127)))));
  EXPECT_GT(std::ranges::count_if(x, [](double each) { return each - std::floor(each) == 0.5; }),
            100);
}

TEST(DerivedCases, KeepToExtentsThatTheFormulaTakes) {
  const Op op = formula_op({{"x", matrix}}, {"rows", "cols / 4"},
                           {"out = amax(reshape(x, rows, -1, 4), -1)"});
  std::set<std::int64_t> widths;
  for (const Case& recipe : cases_of(op)) widths.insert(recipe.integer("cols"));
  EXPECT_TRUE(std::ranges::all_of(widths, [](std::int64_t cols) { return cols % 4 == 0; }));
  EXPECT_THAT(widths, AllOf(Contains(4), Contains(260), Contains(70004)));
}

TEST(DerivedCases, VaryFlagsAndChoices) {
  const Op op = formula_op({{"x", matrix}}, matrix,
                           {"out = (-x if negate else x) * (2 if mode == 'b' else 3)"}, {},
                           {{"negate", Attribute::Kind::flag, false},
                            {"mode", Attribute::Kind::choice, std::string("a"), {"a", "b", "c"}}});
  std::set<std::string> seen;
  for (const Case& recipe : cases_of(op, Size::smoke))
    seen.insert(recipe.choice("mode") + (recipe.flag("negate") ? "-" : ""));
  EXPECT_THAT(seen, testing::ElementsAre("a", "a-", "b", "c"));
}

TEST(DerivedCases, DecideUnderALooseContract) {
  const Op op = formula_op({{"x", matrix}}, {"rows"}, {"out = sum(x, -1)"});
  Contract contract;
  contract.accumulator = DType::f16;
  EXPECT_GT(std::ranges::count(with_contract_cases(cases_of(op), contract), "f16_cancelling",
                               &Case::pattern),
            100);
}

class FormulaAlone : public testing::TestWithParam<std::string> {};

// The selftest's variants were written for the built-in op's own cases and reference.
TEST_P(FormulaAlone, CatchesWhatTheBuiltInOpDoes) {
  const OpVariants& listed =
      *std::ranges::find(all_variants(), &find_op(GetParam()), &OpVariants::op);
  Op op = *listed.op;
  op.patterns.clear();
  op.cases = nullptr;
  op.reference = nullptr;
  op = with_derived_cases(op);
  // Each sound variant runs every case, so one of them must do.
  std::vector<const Variant*> variants;
  bool has_sound = false;
  for (const Variant& variant : listed.variants) {
    if (!variant.applies_to(DType::f16) || (variant.is_sound() && std::exchange(has_sound, true)))
      continue;
    variants.push_back(&variant);
  }
  ASSERT_GT(variants.size(), 100);
  for (const Outcome& outcome : audit(op, DType::f16, variants, 1, false))
    EXPECT_TRUE(outcome.is_right()) << outcome.variant->name << ": " << outcome.failure.reason;
}

INSTANTIATE_TEST_SUITE_P(Ops, FormulaAlone, testing::Values("matmul", "sum", "softmax"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace halfcheck
