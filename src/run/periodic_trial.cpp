#include "run/periodic_trial.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/assess.hpp"
#include "subjects/partly_runnable.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

Judgement try_whole(const PeriodicProblem& periodic, Subject& subject, const Contract& contract,
                    std::uint64_t seed) {
  const Problem problem = generate(periodic, seed);
  const Tensors results = subject.run(problem, seed);
  if (problem.must_be_refused()) return assess(problem, results, contract);
  std::vector<Judgement> each;
  for (const Operand* output : problem.outputs()) {
    const std::string& name = output->name;
    const auto given = results.find(name);
    if (given == results.end() && output->optional) continue;
    // The statistics of a whole output would count each repeated error as fresh evidence.
    const bool repeats = given != results.end() && periodic.follows_tile(name) &&
                         given->second.size() > 0 && !problem.inputs.empty() &&
                         given->second.type() == problem.type_of(*output);
    each.push_back(repeats ? assess_parts(periodic, name, {{0, given->second}}, contract).judgement
                           : assess_output(problem, results, name, contract));
  }
  Judgement judgement = combined(each);
  judgement.has_empty_input = std::ranges::any_of(
      problem.inputs, [](const auto& input) { return input.second.size() == 0; });
  return judgement;
}

Judgement try_in_part(const PeriodicProblem& problem, PartlyRunnable& subject,
                      const Contract& contract, std::uint64_t seed) {
  const PartialOutput output = subject.run_in_part(problem, seed);
  std::vector<Judgement> each;
  bool reaches_far = false;
  for (const Operand* operand : problem.outputs()) {
    const auto parts = output.parts.find(operand->name);
    const bool is_main = operand == &problem.op->main_output();
    if (parts == output.parts.end() && !is_main) continue;
    PartJudgement found = assess_parts(
        problem, operand->name,
        parts == output.parts.end() ? std::vector<OutputPart>() : parts->second, contract);
    if (is_main) reaches_far = found.reaches_far;
    // These cases are about offsets, and the blocks that ran may have left a further output open.
    if (is_main || found.judgement.verdict != Verdict::skip)
      each.push_back(std::move(found.judgement));
  }
  Judgement judgement = combined(each);
  const std::string ran = fmt::format("the emulator ran {} of {}",
                                      grouped(static_cast<std::int64_t>(output.blocks_run)),
                                      counted(static_cast<std::int64_t>(output.blocks), "block"));
  if (judgement.verdict == Verdict::fail) return judgement;
  if (!reaches_far) {
    std::string why = output.obstacle.empty() ? "none of them stored that far" : output.obstacle;
    if (problem.output == PeriodicProblem::Output::unrelated && !problem.inputs.empty())
      why = "only a whole run can be judged";
    return Judgement::skipped(fmt::format(
        "{} and saw no stray access, but judged no value at the far end: {}", ran, why));
  }
  const Counts& counts = judgement.counts;
  if (judgement.verdict == Verdict::pass && counts.unjudged > 0) {
    judgement.reason =
        fmt::format("{}, and judged {} of {}", ran, grouped(counts.elements - counts.unjudged),
                    counted(counts.elements, "element"));
  }
  return judgement;
}

}  // namespace

bool runs_in_part(const Case& recipe, const Subject& subject) {
  constexpr double most_bytes_run_whole = 1 << 24;
  const auto* partly = dynamic_cast<const PartlyRunnable*>(&subject);
  return is_periodic(recipe) && !recipe.must_be_refused() && partly != nullptr &&
         partly->is_emulated() && recipe.byte_count() > most_bytes_run_whole;
}

Judgement try_periodic(const Case& recipe, Subject& subject, const Contract& contract,
                       std::uint64_t seed) {
  const PeriodicProblem problem(recipe, seed);
  Judgement judgement =
      runs_in_part(recipe, subject)
          ? try_in_part(problem, dynamic_cast<PartlyRunnable&>(subject), contract, seed)
          : try_whole(problem, subject, contract, seed);
  const std::int64_t largest = largest_tensor(recipe);
  if (judgement.verdict == Verdict::fail && largest > signed_offset_limit) {
    judgement.remarks.push_back(fmt::format(
        "a tensor has {} elements, so is an offset held in 32 bits?", grouped(largest)));
  }
  return judgement;
}

}  // namespace halfcheck
