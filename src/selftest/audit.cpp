#include "selftest/audit.hpp"

#include <map>

#include "diagnose/diagnosis.hpp"
#include "ops/assess.hpp"
#include "ops/case_list.hpp"
#include "run/trial.hpp"
#include "selftest/assert_close.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// One case's inputs, made once for all variants. Many give the same bits, which are judged once.
class SharedCase {
 public:
  SharedCase(const Case& recipe, std::uint64_t seed)
      : problem_(generate(recipe, seed)), seed_(seed) {}

  Judgement judge(const Variant& variant, bool wants_cause) {
    VariantSubject subject(variant);
    if (!problem_.op->reference || problem_.must_be_refused()) {
      return try_case(problem_, subject, {}, seed_).judgement;
    }
    try {
      const Tensors results = subject.run(problem_, seed_);
      Judgement judgement = judge(results.at("out"));
      if (judgement.verdict == Verdict::fail && wants_cause)
        diagnose(problem_, results, subject, {}, seed_, judgement);
      return judgement;
    } catch (const Unsupported& why) {
      return Judgement::skipped(why.what());
    }
  }

 private:
  Judgement judge(const Tensor& out) {
    for (const auto& [earlier, judgement] : judged_) {
      if (earlier.type() == out.type() && std::ranges::equal(earlier.bytes(), out.bytes())) {
        return judgement;
      }
    }
    return judged_.emplace_back(out, assess(problem_, out, {})).second;
  }

  Problem problem_;
  std::uint64_t seed_;
  std::vector<std::pair<Tensor, Judgement>> judged_;
};

bool names_a_cause(const Judgement& failure) {
  return failure.cause != Cause::unknown && !failure.is_tentative;
}

// Where one cause is right, the search goes on until a case names one.
bool is_settled(const Outcome& outcome) {
  return outcome.failed_case && (!outcome.scores_cause || names_a_cause(outcome.failure));
}

void try_on(const Case& recipe, std::uint64_t seed, std::vector<Outcome>& outcomes) {
  std::optional<SharedCase> shared;
  for (Outcome& outcome : outcomes) {
    if (is_settled(outcome) || !outcome.variant->acts_in(recipe)) continue;
    if (!shared) shared.emplace(recipe, seed);
    const Judgement judgement = shared->judge(*outcome.variant, outcome.scores_cause);
    outcome.cases_passed += judgement.verdict == Verdict::pass ? 1 : 0;
    if (judgement.verdict != Verdict::fail) continue;
    if (outcome.failed_case && !names_a_cause(judgement)) continue;
    outcome.failed_case = recipe;
    outcome.failure = judgement;
  }
}

// To be fair to it, assert_close is given the attributes under which the fault was found.
void try_assert_close(const Case& plain, std::uint64_t seed, std::vector<Outcome>& outcomes) {
  std::map<std::string, AssertClose> tests;
  for (Outcome& outcome : outcomes) {
    const Case like = AssertClose::typical(outcome.failed_case.value_or(plain));
    const AssertClose& test = tests.try_emplace(like.id(), like, seed).first->second;
    try {
      outcome.fails_assert_close = !test.passes(*outcome.variant);
    } catch (const Unsupported&) {
      outcome.fails_assert_close = std::nullopt;
    }
  }
}

}  // namespace

std::vector<Outcome> audit(const Op& op, DType dtype, const std::vector<const Variant*>& variants,
                           std::uint64_t seed, bool scores_causes) {
  std::vector<Outcome> outcomes;
  outcomes.reserve(variants.size());
  for (const Variant* variant : variants) {
    outcomes.push_back({variant, scores_causes && variant->traits.cause != Cause::none});
  }

  std::multimap<double, Case> by_size;
  for (const Case& recipe : standard_cases(op, dtype, Size::standard, seed)) {
    by_size.emplace(recipe.byte_count(), recipe);
  }
  for (const auto& entry : by_size) try_on(entry.second, seed, outcomes);
  if (op.reference) try_assert_close(Case(op, dtype, ""), seed, outcomes);
  return outcomes;
}

}  // namespace halfcheck
