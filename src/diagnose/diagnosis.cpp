#include "diagnose/diagnosis.hpp"

#include <algorithm>
#include <set>

#include "diagnose/hypotheses.hpp"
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

Probed ProbeLog::at(Case like, const std::string& output, Subject& subject, std::uint64_t seed) {
  like.pattern = "normal";
  const std::string id = like.id() + " " + output;
  std::unique_lock lock(mutex_);
  if (const auto known = by_id_.find(id); known != by_id_.end()) return known->second;
  lock.unlock();
  const Probed found = probe_sums({like, output}, subject, seed);
  lock.lock();
  return by_id_.try_emplace(id, found).first->second;
}

std::optional<Accumulator> ProbeLog::narrowest(std::optional<Accumulator> other) const {
  for (const auto& [id, probed] : by_id_) {
    const std::optional<Accumulator>& found = probed.accumulator;
    if (found && (!other || found->tells_more_than(*other))) other = found;
  }
  return other;
}

void diagnose(const Problem& problem, const Tensors& results, Subject& subject,
              const Contract& contract, std::uint64_t seed, Judgement& judgement, ProbeLog* log) {
  explain_failure(problem, results, contract, judgement, [&]() -> ProbedSums {
    if (problem.byte_count() > most_bytes_probed) return {};
    ProbeLog own;
    const auto [sums, width] =
        (log != nullptr ? *log : own).at(problem, judgement.output, subject, seed);
    const bool is_declared = sums.state == ProbedSums::State::narrow &&
                             width->bits > contract.accumulator_format().fraction_bits;
    return is_declared ? ProbedSums{ProbedSums::State::sound} : sums;
  });
}

void withdraw_guesses(OpResult& row) {
  std::set<Cause> firm;
  std::map<Cause, std::size_t> named;
  std::size_t failures = 0;
  for (const CaseResult& each : row.cases) {
    if (each.judgement.verdict != Verdict::fail) continue;
    ++failures;
    ++named[each.judgement.cause];
    if (!each.judgement.is_tentative) firm.insert(each.judgement.cause);
  }
  // A store that truncates spoils cases of every kind. One factor can mimic it in a stray case.
  const bool is_stray = 32 * named[Cause::truncation] < row.cases.size();
  const auto is_supported = [&](Cause cause) {
    if (firm.contains(cause)) return true;
    if (cause == Cause::narrow_accumulator) {
      return row.accumulator && row.accumulator->kind != Accumulator::Kind::at_least &&
             row.accumulator->bits <= formats::f16.fraction_bits + 1;
    }
    return 4 * named[cause] >= 3 * failures;
  };
  for (CaseResult& each : row.cases) {
    Judgement& judgement = each.judgement;
    const bool is_stray_truncation =
        is_stray && judgement.cause == Cause::truncation &&
        (judgement.is_tentative || 8 * named[Cause::truncation] < failures);
    if (is_stray_truncation || (judgement.is_tentative && !is_supported(judgement.cause)))
      judgement.explain({Cause::unknown, ""});
  }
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
