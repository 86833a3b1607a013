#include "diagnose/tracing.hpp"

#include <fmt/core.h>

#include <map>

#include "ops/assess.hpp"
#include "ops/periodic.hpp"
#include "subjects/replay.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// A step takes about a microsecond, and a trace keeps over 20 bytes for each that a kernel writes.
struct Limit {
  std::uint64_t steps;
  double bytes;
};
constexpr Limit when_asked{20'000'000, 1 << 25};
constexpr Limit for_first_failure{1'000'000, 1 << 23};
constexpr Limit for_later_failure{50'000, 1 << 17};
constexpr int most_unasked = 32;

bool lacks_firm_cause(const Judgement& failure) {
  return failure.cause == Cause::unknown || failure.is_tentative;
}

std::int64_t flat_index(const Shape& index, const Shape& shape) {
  std::int64_t flat = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

std::string headline(const NarrowChain& chain) {
  return fmt::format("{} adds {} in {}", chain.site.line, counted(chain.terms, "term"), chain.type);
}

std::string describe(const NarrowChain& chain) {
  return fmt::format("{}, rounding {} times in a row ({})", headline(chain),
                     grouped(chain.roundings), chain.site.detail);
}

void explain(const Provenance& found, const Contract& contract, CaseResult& result) {
  if (found.chain && found.chain->is_inexact) {
    result.trace.push_back(describe(*found.chain));
    Judgement& judgement = result.judgement;
    const bool is_declared = size_of(contract.accumulator) < size_of(DType::f32);

    if (lacks_firm_cause(judgement) && !is_declared)
      judgement.explain({Cause::narrow_accumulator, headline(*found.chain)});
  } else if (const auto& early = found.early_rounding;
             early && !found.special &&
             (lacks_firm_cause(result.judgement) || result.judgement.cause == Cause::rounded_step ||
              result.judgement.cause == Cause::narrow_operands)) {
    result.trace.push_back(fmt::format("{} rounds an intermediate value to {} ({})",
                                       early->site.line, early->type, early->site.detail));
  }
  if (found.special) {
    result.trace.push_back(
        fmt::format("{} makes the first {} behind the wrong output ({})", found.special->line,
                    found.special_is_nan ? "NaN" : "infinity", found.special->detail));
  }
}

void look_into(const Problem& problem, const Replay& replay, const Contract& contract,
               CaseResult& result) {
  if (result.judgement.verdict != Verdict::fail) {
    if (const auto chain = replay.provenance(problem.op->main_output().name, std::nullopt).chain)
      result.trace.push_back(describe(*chain));
    return;
  }
  const Judgement again = assess(problem, replay.outputs, contract);
  if (again.verdict != Verdict::fail) {
    result.trace.emplace_back("it does not fail when it is replayed on the emulator");
  } else if (again.worst) {
    const Shape& shape = replay.outputs.at(again.output).shape();
    explain(replay.provenance(again.output, flat_index(again.worst->index, shape)), contract,
            result);
  } else {  // The errors are wrong only as a whole.
    const Provenance any = replay.provenance(again.output, std::nullopt);
    explain({.chain = any.chain, .early_rounding = any.early_rounding}, contract, result);
  }
}

// Returns false if the case is too long to trace. A failure's shared memory is then still watched.
bool trace_case(const Case& recipe, const RowRun& run, Limit limit, CaseResult& result) {
  Judgement& judgement = result.judgement;
  if (recipe.byte_count() > limit.bytes) return false;
  // A fault needs no trace, and a hang would outlast one.
  const std::uint64_t steps = judgement.errors ? limit.steps : 0;
  auto& subject = dynamic_cast<Replayable&>(*run.subject);
  try {
    const Problem problem = generate(recipe, run.seed);
    try {
      look_into(problem, subject.replay(problem, run.seed, steps), run.contract, result);
    } catch (const Unsupported&) {
      if (steps != 0 && judgement.verdict == Verdict::fail) subject.replay(problem, run.seed, 0);
      throw;
    }
  } catch (const Unsupported&) {
    return false;
  } catch (const KernelFault& fault) {
    if (judgement.verdict == Verdict::fail && judgement.errors)
      judgement.explain({fault.cause, "its replay faults"});
    result.trace.push_back(fmt::format("on the emulator, {}", fault.what()));
  } catch (const CannotRun& why) {
    result.trace.push_back(fmt::format("it cannot be replayed: {}", why.what()));
  }
  return true;
}

// The emulator's own faults name their line already, and a refused case launched nothing.
bool has_more_to_tell(const Case& recipe, const Judgement& judgement) {
  return judgement.verdict != Verdict::skip && !recipe.must_be_refused() && !is_periodic(recipe) &&
         judgement.cause != Cause::error && judgement.cause != Cause::seed_ignored &&
         judgement.cause != Cause::launch && !judgement.names_line;
}

}  // namespace

void trace_row(const RowRun& run, Traced traced, OpResult& row) {
  const auto* const subject = dynamic_cast<Replayable*>(run.subject);
  if (subject == nullptr || !subject->can_replay()) return;
  const bool is_asked = traced != Traced::first_failures;
  std::map<Cause, CaseResult*> firsts;  // Of each cause, which reports show in full.
  std::vector<CaseResult*> too_long;
  int tries = 0;
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    const Case& recipe = *run.cases[i];
    CaseResult& result = row.cases[i];
    const Judgement& judgement = result.judgement;
    if (judgement.verdict != Verdict::fail && traced != Traced::all) continue;
    if (!has_more_to_tell(recipe, judgement)) continue;
    const auto earlier = firsts.find(judgement.cause);
    if (is_asked || (earlier == firsts.end() && tries++ < 2 * most_unasked)) {
      if (!trace_case(recipe, run, is_asked ? when_asked : for_first_failure, result))
        too_long.push_back(&result);
    } else if (earlier != firsts.end() && judgement.errors &&
               recipe.byte_count() <= for_later_failure.bytes &&
               (earlier->second->trace.empty() || lacks_firm_cause(judgement)) &&
               tries++ < most_unasked) {
      trace_case(recipe, run, for_later_failure, result);
    }
    if (judgement.verdict != Verdict::fail) continue;
    CaseResult& first = *firsts.try_emplace(judgement.cause, &result).first->second;
    if (first.trace.empty() && !result.trace.empty())
      first.trace.push_back(fmt::format("in {}, {}", result.id, result.trace.front()));
  }
  for (CaseResult* result : too_long) {
    result->trace.emplace_back(is_asked ? "this case is too long to trace"
                                        : "this case is too long to trace without --case");
  }
}

}  // namespace halfcheck
