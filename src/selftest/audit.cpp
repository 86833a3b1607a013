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

bool have_same_bits(const Tensors& some, const Tensors& others) {
  return std::ranges::equal(some, others, [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.type() == b.second.type() &&
           std::ranges::equal(a.second.bytes(), b.second.bytes());
  });
}

// One case's inputs, made once for all variants. Many give the same bits, which are judged once.
class SharedCase {
 public:
  SharedCase(const Case& recipe, std::uint64_t seed)
      : problem_(generate(recipe, seed)), seed_(seed) {}

  Judgement judge(const Variant& variant, bool wants_cause) {
    VariantSubject subject(variant);
    if (problem_.op->judge || problem_.must_be_refused()) {
      return try_case(problem_, subject, {}, seed_).judgement;
    }
    try {
      const Tensors results = subject.run(problem_, seed_);
      Judgement judgement = judge(results, variant.traits.output);
      if (judgement.verdict == Verdict::fail && wants_cause)
        diagnose(problem_, results, subject, {}, seed_, judgement);
      return judgement;
    } catch (const Unsupported& why) {
      return Judgement::skipped(why.what());
    }
  }

 private:
  struct Judged {
    Tensors results;
    std::string output;
    Judgement judgement;
  };

  Judgement judge(const Tensors& results, const std::string& output) {
    for (const Judged& earlier : judged_) {
      if (earlier.output == output && have_same_bits(earlier.results, results))
        return earlier.judgement;
    }
    Judgement judgement = output.empty() ? assess(problem_, results, {})
                                         : assess_output(problem_, results, output, {});
    judged_.push_back({results, output, judgement});
    return judgement;
  }

  Problem problem_;
  std::uint64_t seed_;
  std::vector<Judged> judged_;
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
    AssertClose& test = tests.try_emplace(like.id(), like, seed).first->second;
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
  if (!op.judge) try_assert_close(Case(op, dtype, ""), seed, outcomes);
  return outcomes;
}

}  // namespace halfcheck
