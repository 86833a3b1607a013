#include "run/trial.hpp"

#include <fmt/format.h>

#include "diagnose/diagnosis.hpp"
#include "diagnose/error_curve.hpp"
#include "ops/assess.hpp"
#include "ops/case_file.hpp"
#include "ops/periodic.hpp"
#include "ops/workload.hpp"
#include "run/periodic_trial.hpp"
#include "subjects/timeable.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

// Larger cases would double the run's time, and tell little more.
constexpr double most_bytes_repeated = 1 << 16;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()};
}

std::string hash_of(const Tensors& results, const std::string& output) {
  const auto found = results.find(output);
  if (found == results.end()) return "";
  return fmt::format("{:016x}", std::hash<std::string_view>()(bytes_of(found->second)));
}

bool have_same_bits(const Tensors& first, const Tensors& second) {
  return std::ranges::equal(first, second, [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.type() == b.second.type() &&
           bytes_of(a.second) == bytes_of(b.second);
  });
}

void run_and_judge(const Problem& problem, Subject& subject, const Contract& contract,
                   std::uint64_t seed, const TrialOptions& options, CaseResult& result,
                   Tensors& last_outputs) {
  const Case& recipe = problem;
  const bool demands_determinism = options.demands_determinism;
  const Tensors outputs = last_outputs = subject.run(problem, seed);
  result.judgement = assess(problem, outputs, contract);
  result.error_by_input = error_by_input(problem, outputs, contract);
  result.output_hash = hash_of(outputs, recipe.op->main_output().name);
  for (OutputSummary& each : result.judgement.outputs) each.hash = hash_of(outputs, each.name);
  if (result.judgement.verdict == Verdict::fail) {
    return diagnose(problem, outputs, subject, contract, seed, result.judgement, options.probes);
  }

  const int repeats = demands_determinism ? 3 : recipe.byte_count() <= most_bytes_repeated ? 1 : 0;
  for (int repeat = 1; repeat <= repeats && result.deterministic.value_or(true); ++repeat) {
    const Tensors& again = last_outputs = subject.run(problem, seed + repeat);
    result.deterministic = have_same_bits(again, outputs);
    if (*result.deterministic) continue;
    Judgement second = assess(problem, again, contract);
    if (second.verdict == Verdict::fail) {
      diagnose(problem, again, subject, contract, seed, second, options.probes);
      second.reason.insert(0, "on another run, ");
      result.judgement = second;
    } else if (demands_determinism) {
      result.judgement.verdict = Verdict::fail;
      result.judgement.cause = Cause::not_deterministic;
      result.judgement.reason = "another run on the same inputs gave other bits";
    }
  }
  const Op& op = *recipe.op;
  if (!op.must_differ_from) return;
  for (const Case& other : op.must_differ_from(recipe)) {
    if (!have_same_bits(subject.run(generate(other, seed), seed), outputs)) continue;
    result.judgement =
        Judgement::failure(Cause::seed_ignored, "the output is the same as for " + other.id());
    return;
  }
}

// A baseline allows for the luck of a sum's order only where there is a sum, and a reference
// command may sum along any dimension.
std::int64_t length_of_sums(const Case& recipe) {
  if (!recipe.op->estimated_reference) return summed_length(recipe);
  std::int64_t longest = 0;
  for (const Dimension& dimension : recipe.op->dimensions)
    longest = std::max(longest, recipe.integer(dimension.name));
  return longest;
}

std::optional<Timing> time_case(const Problem& problem, Subject& subject) {
  auto* timeable = dynamic_cast<Timeable*>(&subject);
  if (timeable == nullptr || problem.must_be_refused()) return std::nullopt;
  if (problem.output_type().element_count() == 0) return std::nullopt;
  const std::optional<double> seconds = timeable->seconds(problem);
  if (!seconds || *seconds <= 0) return std::nullopt;
  return Timing{*seconds, bytes_touched(problem), 2 * multiply_adds(problem)};
}

}  // namespace

CaseResult try_case(const Case& recipe, Subject& subject, const Contract& contract,
                    std::uint64_t seed, const TrialOptions& options) {
  CaseResult result{.id = recipe.id(), .length = length_of_sums(recipe)};
  // A periodic case may be too large to hold, to repeat or to save.
  const Problem problem = is_periodic(recipe) ? Problem{recipe, {}} : generate(recipe, seed);
  Tensors outputs;
  try {
    if (is_periodic(recipe)) {
      result.judgement = try_periodic(recipe, subject, contract, seed);
      return result;
    }
    run_and_judge(problem, subject, contract, seed, options, result, outputs);
    result.judgement.has_empty_input = std::ranges::any_of(
        problem.inputs, [](const auto& input) { return input.second.size() == 0; });
    if (options.is_timed) result.timing = time_case(problem, subject);
  } catch (const NothingLaunched& nothing) {
    result.judgement = Judgement::skipped(nothing.what());
    if (!is_periodic(recipe)) outputs = nothing.outputs;
    if (Judgement judged = outputs.empty() ? Judgement() : assess(problem, outputs, contract);
        judged.verdict == Verdict::fail) {
      judged.explain({recipe.must_be_refused() ? judged.cause : Cause::unwritten, nothing.what()});
      result.judgement = judged;
    }
  } catch (const Unsupported& why) {
    result.judgement = Judgement::skipped(why.what());
  } catch (const KernelFault& fault) {
    result.judgement = Judgement::failure(fault.cause, fault.what());
    result.judgement.names_line = fault.names_line;
  } catch (const Refusal& refusal) {
    result.judgement =
        recipe.must_be_refused()
            ? Judgement{.errors = Errors{}, .was_refused = true}
            : Judgement::failure(Cause::error,
                                 fmt::format("refused a valid input: {}", refusal.what()));
  }
  if (result.judgement.verdict == Verdict::fail && !options.failure_folder.empty() &&
      !is_periodic(recipe)) {
    result.saved_as = options.failure_folder / case_file_name(recipe, seed);
    write_case_file(result.saved_as, problem, outputs,
                    {{"id", result.id}, {"seed", std::to_string(seed)}});
  }
  return result;
}

}  // namespace halfcheck
