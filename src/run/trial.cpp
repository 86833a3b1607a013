#include "run/trial.hpp"

#include <fmt/format.h>

#include "ops/assess.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// Larger cases would double the run's time, and tell little more.
constexpr double most_bytes_repeated = 1 << 16;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

void run_and_judge(const Case& recipe, Subject& subject, const Contract& contract,
                   std::uint64_t seed, CaseResult& result) {
  const Problem problem = generate(recipe, seed);
  const Tensor out = subject.run(problem, seed);
  result.judgement = assess(problem, out, contract);
  result.output_hash = fmt::format("{:016x}", std::hash<std::string_view>()(bytes_of(out)));
  if (result.judgement.verdict == Verdict::fail) return;

  if (recipe.byte_count() <= most_bytes_repeated) {
    const Tensor again = subject.run(problem, seed + 1);
    result.deterministic = again.type() == out.type() && bytes_of(again) == bytes_of(out);
    if (!*result.deterministic) {
      Judgement second = assess(problem, again, contract);
      second.reason = "on a second run, " + second.reason;
      if (second.verdict == Verdict::fail) result.judgement = second;
    }
  }
  const Op& op = *recipe.op;
  const std::optional<Case> other =
      op.must_differ_from ? op.must_differ_from(recipe) : std::nullopt;
  if (other && bytes_of(subject.run(generate(*other, seed), seed)) == bytes_of(out)) {
    result.judgement =
        Judgement::failure("seed_ignored", "the output is the same as for " + other->id());
  }
}

}  // namespace

CaseResult try_case(const Case& recipe, Subject& subject, const Contract& contract,
                    std::uint64_t seed) {
  CaseResult result{.id = recipe.id()};
  try {
    run_and_judge(recipe, subject, contract, seed, result);
  } catch (const Unsupported& why) {
    result.judgement = Judgement::skipped(why.what());
  } catch (const KernelFault& fault) {
    result.judgement = Judgement::failure(fault.cause, fault.what());
  } catch (const Refusal& refusal) {
    result.judgement =
        recipe.must_be_refused()
            ? Judgement{.errors = Errors{}}
            : Judgement::failure("error", fmt::format("refused a valid input: {}", refusal.what()));
  }
  return result;
}

}  // namespace halfcheck
