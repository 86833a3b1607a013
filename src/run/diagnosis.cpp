#include "run/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/hypotheses.hpp"
#include "run/accumulator_probe.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

constexpr double most_bytes_probed = 1 << 23;

// The subject's nearest case with this extent, if it is smaller and fails.
std::optional<Case> smaller_failure(const Case& failing, const std::string& dimension,
                                    std::int64_t extent, Subject& subject, const Contract& contract,
                                    std::uint64_t seed) {
  Case trial = failing;
  try {
    trial.set(dimension, extent);
    trial.validate();
    trial = subject.fit(trial);
    if (trial.must_be_refused() || trial.byte_count() > failing.byte_count() ||
        trial.integer(dimension) >= failing.integer(dimension)) {
      return std::nullopt;
    }
    const Problem problem = generate(trial, seed);
    if (assess(problem, subject.run(problem, seed), contract).verdict == Verdict::fail)
      return trial;
    return std::nullopt;
  } catch (const KernelFault&) {
    return trial;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

}  // namespace

void diagnose(const Problem& problem, const Tensor& out, Subject& subject, const Contract& contract,
              std::uint64_t seed, Judgement& judgement) {
  if (!judgement.errors || !problem.op->reference || problem.byte_count() > most_bytes_probed)
    return;
  if (judgement.cause == "unwritten" || judgement.cause == "special_value") return;
  const SumProbe probe(problem, subject, seed);
  if (const std::optional<std::string> evidence = probe.lost_end())
    return judgement.explain({"lost_terms", *evidence});
  if (judgement.cause == "overflow") return;

  if (!probe.applies()) return explain_failure(problem, out, contract, judgement);
  const std::optional<Accumulator> measured = probe.accumulator();
  // Even the easiest sum is wrong, so it is chance if a few elements look merely misrounded.
  if (!measured) return judgement.explain({"unknown", "a probe finds even a plain sum wrong"});
  const bool is_narrow = measured->kind == Accumulator::Kind::exactly &&
                         measured->bits <= contract.accumulator_format().fraction_bits;
  if (is_narrow)
    judgement.explain({"narrow_accumulator", "a probe shows that it " + measured->describe()});
}

Case shrink(Case failing, Subject& subject, const Contract& contract, std::uint64_t seed) {
  std::vector<std::string> dimensions = names_of(failing.op->dimensions);
  // First those that the fault does not need at all, which makes the later runs cheap.
  for (const std::string& dimension : dimensions) {
    failing = smaller_failure(failing, dimension, 1, subject, contract, seed).value_or(failing);
  }
  for (const std::string& dimension : dimensions) {
    for (std::int64_t passes = 1; passes + 1 < failing.integer(dimension);) {
      const std::int64_t middle = (passes + failing.integer(dimension)) / 2;
      if (const auto smaller =
              smaller_failure(failing, dimension, middle, subject, contract, seed)) {
        failing = *smaller;
      } else {
        passes = middle;
      }
    }
  }
  return failing;
}

}  // namespace halfcheck
