#include "judge/permutations.hpp"
#include "ops/case_list.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/families/families.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

std::int64_t longest(DType dtype) {
  return static_cast<std::int64_t>(format_of(dtype).max_exact_integer()) + 1;
}

std::optional<std::string> must_refuse(const Case& recipe) {
  if (recipe.integer("n") <= longest(recipe.dtype)) return std::nullopt;
  return fmt::format("{} cannot hold every integer below n, past n = {}", name_of(recipe.dtype),
                     grouped(longest(recipe.dtype)));
}

// The case with each of its seed's low 31 bits flipped in turn; sound generators such as MT19937
// take no more. Only where two sound draws are equal less than once in 2^64.
std::vector<Case> with_other_seeds(const Case& recipe) {
  const double entropy = (recipe.real("n") - 1) * recipe.real("count");  // At most log2(n!^count).
  const int bits = recipe.pattern == "seed_effect" ? 31 : 0;
  std::vector<Case> others;
  for (int bit = 0; bit < bits && entropy >= 64; ++bit) {
    others.emplace_back(recipe).set("seed", recipe.integer("seed") ^ std::int64_t{1} << bit);
  }
  return others;
}

void cases(CaseList& list) {
  const auto add = [&](Size size, std::string_view pattern, std::int64_t n, std::int64_t count) {
    list.add(size, pattern,
             fmt::format("n={},count={},seed={}", n, count, list.seed() % (1U << 31)));
  };
  using enum Size;
  const std::int64_t limit = longest(list.dtype());
  for (const int n : {0, 1, 2, 33, 256}) add(standard, "valid", n, 3);
  add(standard, "valid", 2, 65541);
  add(smoke, "seed_effect", 100, 2);
  list.standard("seed_effect", "n=70,seed={}", list.seed() % (1U << 30) + (1U << 30));
  add(limit < 100000 ? smoke : full, "limit", limit, 1);
  add(smoke, "limit", limit + 1, 1);
  add(standard, "all_orders", 3, 20000);
  add(standard, "all_orders", 4, 20000);
  add(standard, "uniform", 16, 4000);
  const std::int64_t long_row = std::min<std::int64_t>(limit, 2049);
  add(standard, "uniform", long_row, 800);  // Enough to show 16-bit sort keys at n = 2,049.
  add(full, "uniform", long_row, 12000000 / long_row);
  if (limit > 100000) add(standard, "uniform", 70001, 1);
  add(standard, "uniform", std::min(limit - 1, aligned_cols), aligned_rows);
  add(standard, "uniform", std::min(limit, ragged_cols), ragged_rows);
}

}  // namespace

std::vector<Op> randperm_ops() {
  const auto no_inputs = [](InputBuilder&) {};
  return {{
      .name = "randperm",
      .meaning =
          "count independent, uniformly random permutations of 0 to n - 1. An n whose values the "
          "dtype cannot all hold must be refused.",
      .baseline =
          "Any method. Each row must be a permutation, and the rows must pass tests of bias that a "
          "sound generator fails less than once in 10^9 runs.",
      .dimensions = {{"n", 100}, {"count", 1}},
      .attributes = {{.name = "seed",
                      .kind = Attribute::Kind::integer,
                      .fallback = 0,
                      .always_varied = true}},
      .outputs = {{"out", {"count", "n"}}},
      .patterns = {{"valid", no_inputs},
                   {"limit", no_inputs},
                   {"all_orders", no_inputs},
                   {"uniform", no_inputs},
                   {"seed_effect", no_inputs}},
      .cases = cases,
      .judge = [](const Problem&, const Tensor& out) { return judge_permutations(out); },
      .must_refuse = must_refuse,
      .must_differ_from = with_other_seeds,
  }};
}

}  // namespace halfcheck
