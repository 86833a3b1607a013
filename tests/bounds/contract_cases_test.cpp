// The selftest's stand-ins for kernels, as sound or faulty kernels under each loose contract.
#include "ops/contract_cases.hpp"

#include <gmock/gmock.h>

#include "ops/assess.hpp"
#include "ops/case_list.hpp"
#include "selftest/variant.hpp"

namespace halfcheck {
namespace {

std::vector<Case> added_cases(const Op& op, DType dtype, const Contract& contract) {
  const std::vector<Case> standard = standard_cases(op, dtype, Size::standard, 1);
  std::vector<Case> cases = with_contract_cases(standard, contract);
  cases.erase(cases.begin(), cases.begin() + std::ssize(standard));
  return cases;
}

// A plain kernel for one sum of products.
Verdict verdict_on_dot(const Case& recipe, const Contract& contract, const Arithmetic& math) {
  const Problem problem = generate(recipe, 1);
  const Machine machine(math, problem);
  const Floats total = {machine.dot(machine.load("x"), machine.load("y"))};
  return assess(problem, machine.store(total), contract).verdict;
}

struct Loose {
  std::string name;
  Contract contract;
  DType dtype;
  Arithmetic sound;
  std::optional<Arithmetic> narrower;
};

void PrintTo(const Loose& loose, std::ostream* stream) { *stream << loose.name; }

class UnderALooseContract : public testing::TestWithParam<Loose> {
 protected:
  // With unit strides, from `shortest` to `longest` terms.
  static std::vector<Case> dots(std::int64_t shortest, std::int64_t longest) {
    std::vector<Case> cases = added_cases(find_op("dot"), GetParam().dtype, GetParam().contract);
    std::erase_if(cases, [&](const Case& each) {
      return each.integer("incx") * each.integer("incy") > 1 || each.integer("n") < shortest ||
             each.integer("n") > longest;
    });
    return cases;
  }

  static bool is_caught(const Arithmetic& math, std::int64_t shortest, std::int64_t longest) {
    return std::ranges::any_of(dots(shortest, longest), [&](const Case& recipe) {
      return verdict_on_dot(recipe, GetParam().contract, math) == Verdict::fail;
    });
  }
};

TEST_P(UnderALooseContract, EveryAddedDotPassesASoundKernelInAnyOrder) {
  Arithmetic math = GetParam().sound;
  const std::vector<Case> cases = dots(1, 10000);
  ASSERT_GT(cases.size(), 100);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    math.order = std::array{Order::serial, Order::tree, Order::strided, Order::shuffled}.at(i % 4);
    ASSERT_EQ(verdict_on_dot(cases[i], GetParam().contract, math), Verdict::pass) << cases[i].id();
  }
}

TEST_P(UnderALooseContract, LostTermsFailAtAnyLength) {
  Arithmetic math = GetParam().sound;
  math.terms = Terms::last_lost;
  for (std::int64_t length = 2; length <= 65536; length *= 2)
    EXPECT_TRUE(is_caught(math, length, 2 * length)) << length;
}

TEST_P(UnderALooseContract, ANarrowerTypeThanWasDeclaredFails) {
  if (const std::optional<Arithmetic>& narrower = GetParam().narrower) {
    EXPECT_TRUE(is_caught(*narrower, 8, 256));
    EXPECT_TRUE(is_caught(*narrower, 1024, 10000));
  }
  EXPECT_FALSE(is_caught(GetParam().sound, 8, 256));
}

TEST_P(UnderALooseContract, ZerosFailAMatmulAtEveryLongK) {
  int tried = 0;
  for (const Case& recipe : added_cases(find_op("matmul"), GetParam().dtype, GetParam().contract)) {
    if (recipe.integer("k") <= 2048 || recipe.byte_count() > 1 << 17) continue;
    const Judgement judgement =
        assess(generate(recipe, 1), Tensor(recipe.output_type()), GetParam().contract);
    ASSERT_EQ(judgement.verdict, Verdict::fail) << recipe.id();
    ++tried;
  }
  EXPECT_GT(tried, 50);
}

INSTANTIATE_TEST_SUITE_P(
    Contracts, UnderALooseContract,
    testing::Values(
        Loose{"f16",
              {.accumulator = DType::f16},
              DType::f16,
              {.accumulator = Narrow::f16, .products = Narrow::f16},
              Arithmetic{.accumulator = Narrow::bf16}},
        Loose{"bf16",
              {.accumulator = DType::bf16},
              DType::bf16,
              {.accumulator = Narrow::bf16, .products = Narrow::bf16}},
        Loose{"fp8_mma", {.fp8_mma = true}, DType::f16, {}, Arithmetic{.accumulator = Narrow::f16}},
        Loose{"tf32",
              {.tf32 = true},
              DType::f32,
              {.operands = Narrow::tf32},
              Arithmetic{.operands = Narrow::bf16}},
        Loose{"bf16_operands", {.operands = DType::bf16}, DType::f32, {.operands = Narrow::bf16}}),
    [](const auto& test) { return test.param.name; });

TEST(ContractCases, NoneAreAddedWhereTheContractLoosensNothing) {
  EXPECT_THAT(added_cases(find_op("matmul"), DType::f16, {}), testing::IsEmpty());
  EXPECT_THAT(added_cases(find_op("matmul"), DType::f16, {.tf32 = true}), testing::IsEmpty());
  EXPECT_THAT(added_cases(find_op("sum"), DType::f32, {.tf32 = true}), testing::IsEmpty());
  EXPECT_THAT(added_cases(find_op("add"), DType::f16, {.accumulator = DType::f16}),
              testing::IsEmpty());
}

TEST(ContractCases, MostOfEachOpsFailZerosUnderTheLoosestContract) {
  const Contract contract{.accumulator = DType::bf16, .operands = DType::bf16};
  int ops = 0;
  for (const Op& op : all_ops()) {
    const std::vector<Case> cases = added_cases(op, op.dtypes.front(), contract);
    if (cases.empty()) continue;
    int tried = 0;
    int inconclusive = 0;
    for (std::size_t i = 0; i < cases.size(); i += 5) {
      if (cases[i].byte_count() > std::max(0x1p16, cases.front().byte_count())) continue;
      const Tensor zeros(cases[i].output_type());
      const Verdict verdict = assess(generate(cases[i], 1), zeros, contract).verdict;
      inconclusive += verdict == Verdict::inconclusive ? 1 : 0;
      ++tried;
    }
    EXPECT_LT(4 * inconclusive, tried) << op.name;
    ++ops;
  }
  EXPECT_GE(ops, 23);
}

// Each op's variants that keep a sum in the dtype are sound once the contract says so.
TEST(ContractCases, NarrowAccumulatorsPassWhereTheyAreDeclared) {
  const Contract contract{.accumulator = DType::bf16};
  int passed = 0;
  for (const auto& [op, variants] : all_variants()) {
    if (!op->supports(DType::bf16)) continue;
    const std::vector<Case> cases = added_cases(*op, DType::bf16, contract);
    for (std::size_t i = 0; i < cases.size(); i += 7) {
      if (cases[i].byte_count() > 1 << 16) continue;
      const Problem problem = generate(cases[i], 1);
      for (const Variant& variant : variants) {
        if (variant.name != "narrow accumulator" && variant.name != "narrow tree" &&
            variant.name != "narrow lanes")
          continue;
        const Judgement judgement = assess(problem, variant.routine(problem, true), contract);
        ASSERT_NE(judgement.verdict, Verdict::fail) << variant.name << " " << problem.id();
        passed += judgement.verdict == Verdict::pass ? 1 : 0;
      }
    }
  }
  EXPECT_GT(passed, 500);
}

}  // namespace
}  // namespace halfcheck
