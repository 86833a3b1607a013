#include "diagnose/hypotheses.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "diagnose/excerpt.hpp"
#include "diagnose/reproduction.hpp"
#include "ops/workload.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using enum ProbedSums::State;
using Found = std::optional<Finding>;

constexpr const char* flush_evidence = "it is right if subnormal values count as zero";

// A hypothesis may run the reference again, and keep an estimate of each output.
// Confirming one on the whole output takes a single run, so that may be as large as the large
// cases.
constexpr std::int64_t most_outputs_searched = 1 << 20;
constexpr std::int64_t most_outputs_confirmed = 1 << 22;

bool is_affordable(const Problem& problem, const std::string& output, std::int64_t most_outputs) {
  return problem.byte_count() <= 1 << 25 &&
         problem.output_type(output).element_count() <= most_outputs &&
         multiply_adds(problem) <= 1 << 30;
}

// A wrong output, and what is known of it. The costly facts are found when first asked for.
class Failure {
 public:
  Failure(const Problem& whole, const Tensors& all_results, const Contract& in_force,
          Judgement judgement, const std::function<ProbedSums()>& probe)
      : problem(whole),
        results(all_results),
        anatomy(whole, judgement.output),
        out(results.at(anatomy.output)),
        contract(in_force),
        seen(std::move(judgement)),
        probe_(probe) {
    contract.tolerance = {};
    if (in_force.tolerance.is_given())
      seen = assess_output(problem, results, anatomy.output, contract);
  }

  const ProbedSums& sums() {
    if (!sums_) sums_ = probe_ ? probe_() : ProbedSums{};
    return *sums_;
  }

  // Of a part of the output that fails too. Null if that would cost too much.
  const Reproduction* part() {
    if (!excerpt_) choose_part();
    return part_ ? &*part_ : nullptr;
  }

  const Found& truncation() {
    if (truncation_) return *truncation_;
    return truncation_.emplace(part() != nullptr
                                   ? find_truncation(part_->samples(), part_->format())
                                   : looks_like(Cause::truncation, has_few_wrong()));
  }

  Found looks_like(Cause cause, bool is_tentative = false) const {
    if (seen.cause != cause) return std::nullopt;
    return Finding{seen.cause, seen.evidence, is_tentative};
  }

  bool has_few_wrong() const { return seen.counts.wrong > 0 && seen.counts.wrong < fewest_telling; }
  bool may_be_chance() const { return has_few_wrong() && seen.errors->max_ulp < fewest_telling; }

  // A contract that widens the bound a little covers any such fault.
  bool is_slight() const { return may_be_chance() || seen.errors->over_bound < 2; }

  // Whether the output passes with one more choice, as --contract spells it.
  bool passes_with(const std::string& choice) {
    if (part() == nullptr) return false;
    const auto [known, is_new] = passes_with_.try_emplace(choice);
    if (!is_new) return known->second;
    Contract wider = contract;
    const std::vector<std::string> words = split(choice, '=');
    wider.declare(words[0], words.size() > 1 ? Value(words[1]) : Value(true));
    return known->second =
               wider != contract && verdict_on_part(wider) == Verdict::pass &&
               (!is_cut() ||
                (is_affordable(problem, anatomy.output, most_outputs_confirmed) &&
                 assess_output(problem, results, anatomy.output, wider).verdict == Verdict::pass));
  }

  const Problem& problem;
  const Tensors& results;
  const Anatomy anatomy;
  const Tensor& out;
  Contract contract;  // With the derived bound, even where a tolerance gave the verdict.
  Judgement seen;     // Under that contract. Its cause is only how the wrong elements look.

 private:
  bool is_cut() const { return excerpt_->results.at(anatomy.output).size() < out.size(); }

  Verdict verdict_on_part(const Contract& under) const {
    return assess_output(excerpt_->problem, excerpt_->results, anatomy.output, under).verdict;
  }

  void choose_part() {
    std::int64_t worst = 0;
    for (std::size_t axis = 0; seen.worst && axis < out.shape().size(); ++axis)
      worst = worst * out.shape()[axis] + seen.worst->index[axis];
    excerpt_ = excerpt(problem, results, anatomy, worst);
    // A user's reference command is too slow to run again for each hypothesis.
    if (!is_float(out.dtype()) || problem.op->estimated_reference) return;
    if (is_cut() && verdict_on_part(contract) == Verdict::fail && reproduce() && keeps_worst())
      return;
    part_.reset();
    excerpt_ = {problem, results, worst};
    reproduce();
  }

  bool reproduce() {
    if (!is_affordable(excerpt_->problem, anatomy.output, most_outputs_searched)) return false;
    part_.emplace(excerpt_->problem, anatomy.output, excerpt_->results.at(anatomy.output),
                  contract);
    return true;
  }

  // A cut that changes the worst element's answer has parted elements that belong together.
  bool keeps_worst() const {
    const Estimate& kept = part_->samples()[excerpt_->near].expected;
    return !seen.worst || !(std::abs(kept.value - seen.worst->expected) >
                            kept.error + std::abs(kept.value) * f32_ulp);
  }

  const std::function<ProbedSums()>& probe_;
  std::optional<ProbedSums> sums_;
  std::optional<Excerpt> excerpt_;
  std::optional<Reproduction> part_;
  std::optional<Found> truncation_;
  std::map<std::string, bool> passes_with_;
};

Found reproduced(Failure& failure, std::optional<std::string> (Reproduction::*fault)() const,
                 Cause cause) {
  const std::optional<std::string> evidence =
      failure.part() != nullptr ? (failure.part()->*fault)() : std::nullopt;
  return evidence ? Found({cause, *evidence, failure.may_be_chance()}) : std::nullopt;
}

Found probed(Failure& failure, ProbedSums::State state, Cause cause) {
  return failure.sums().state == state ? Found({cause, failure.sums().evidence}) : std::nullopt;
}

Found tight_tolerance(Failure& failure) {
  if (failure.seen.verdict == Verdict::fail) return std::nullopt;
  return Finding{Cause::tight_tolerance, "a sound kernel may err this much"};
}

Found unwritten(Failure& failure) { return failure.looks_like(Cause::unwritten); }

Found probed_lost_terms(Failure& failure) { return probed(failure, lose_terms, Cause::lost_terms); }
Found probed_narrow_sums(Failure& failure) {
  return probed(failure, narrow, Cause::narrow_accumulator);
}
Found broken_sums(Failure& failure) { return probed(failure, broken, Cause::unknown); }

Found firm_truncation(Failure& failure) {
  // No rounding gives a NaN, or loses one.
  if (failure.seen.cause == Cause::special_value || failure.seen.cause == Cause::overflow)
    return std::nullopt;
  const Found& found = failure.truncation();
  if (!found || found->is_tentative) return std::nullopt;
  // The statistics may have said it already.
  return failure.seen.counts.wrong == 0 && failure.seen.cause == Cause::truncation
             ? Finding{Cause::truncation}
             : found;
}

Found possible_truncation(Failure& failure) {
  if (failure.sums().state == broken) return std::nullopt;
  // Outputs that lean toward zero, and no more, unless a divisor that is too large could do that.
  const bool only_leans = failure.seen.counts.wrong == 0 && !failure.anatomy.normaliser();
  return failure.truncation() || !only_leans ? failure.truncation()
                                             : failure.looks_like(Cause::truncation, true);
}

Found no_maximum(Failure& failure) {
  return reproduced(failure, &Reproduction::no_maximum, Cause::overflow);
}

// A flushed input can make or hide an infinity, as in a division or a logarithm.
Found special_value_or_overflow(Failure& failure) {
  if (failure.seen.cause != Cause::special_value && failure.seen.cause != Cause::overflow)
    return std::nullopt;
  if (Found found = failure.seen.cause == Cause::overflow ? no_maximum(failure) : std::nullopt)
    return found;
  const bool is_only_sign = std::isfinite(failure.seen.errors->max_ulp);
  return !is_only_sign && failure.passes_with("flush_to_zero")
             ? Finding{Cause::flush_to_zero, flush_evidence}
             : failure.looks_like(failure.seen.cause);
}

Found hidden_overflow(Failure& failure) {
  return reproduced(failure, &Reproduction::overflowing_sums, Cause::overflow);
}

Found flush_to_zero(Failure& failure) {
  if (failure.sums().state == broken) return std::nullopt;
  if (Found found = failure.looks_like(Cause::flush_to_zero, failure.may_be_chance())) return found;
  if (failure.seen.counts.wrong == 0 || !failure.passes_with("flush_to_zero")) return std::nullopt;
  // Flushed weights widen attention's bound enough to cover many other faults.
  return Finding{Cause::flush_to_zero, flush_evidence,
                 failure.is_slight() || failure.anatomy.has(formula::Kind::attention)};
}

// Among equal terms, an accumulator that stops growing looks just like a lost tail.
bool has_equal_terms(const Problem& problem) {
  std::set<std::uint64_t> seen;
  for (const auto& [name, input] : problem.inputs) {
    for (std::int64_t i = 0; is_float(input.dtype()) && i < input.size() && seen.size() < 8; ++i)
      seen.insert(input.bits(i));
  }
  return seen.size() < 8;
}

Found lost_tail(Failure& failure) {
  // One of the many tails that are tried would fit a few outputs with wide bounds by chance.
  const bool may_fit_by_chance =
      failure.out.size() < fewest_telling && failure.seen.errors->over_bound < 32;
  if (failure.sums().state == sound || may_fit_by_chance) return std::nullopt;
  Found found = reproduced(failure, &Reproduction::lost_tail, Cause::lost_terms);
  if (!found) return std::nullopt;
  // A probe that kept a sum's last term leaves little room for this.
  found->is_tentative |= failure.sums().state == unseen;
  const bool may_have_stalled =
      has_equal_terms(failure.problem) && have_stalled(failure.part()->samples(), formats::f32);
  return may_have_stalled ? std::nullopt : found;
}

Found narrow_operands(Failure& failure) {
  if (Found found = reproduced(failure, &Reproduction::narrow_operands, Cause::narrow_operands)) {
    // Rounded terms may cancel to zero, and any fault can give that.
    found->is_tentative |= std::ranges::count_if(failure.part()->samples(), [](const Sample& each) {
                             return each.got != 0 && each.got != each.expected.value;
                           }) < fewest_telling;
    return found;
  }
  // Computed factors cannot be narrowed beforehand. Truncating two costs a product 2^-9 at most.
  if (failure.problem.dtype != DType::f32 || !failure.anatomy.has_computed_factor() ||
      !failure.passes_with("tf32") || !(relative_rms(failure.part()->samples()) < 0x1p-9) ||
      !look_like_rounding(failure.part()->samples(), failure.part()->format())) {
    return std::nullopt;
  }
  return Finding{Cause::narrow_operands, "the errors are those of tf32 products"};
}

Found approximate_function(Failure& failure) {
  if (failure.anatomy.adds_terms() || !failure.passes_with("tanh_approx")) return std::nullopt;
  return Finding{Cause::approximate_function, "the errors are within those of tanh.approx",
                 failure.is_slight()};
}

// Designed inputs repeat a few values at many scales, and any small error tips those alike.
bool has_varied_errors(const Reproduction& part) {
  std::set<double> significands;
  for (const auto& [expected, got] : part.samples()) {
    if (!std::isfinite(expected.value) || got == round_to(expected.value, part.format())) continue;
    int exponent = 0;
    significands.insert(std::frexp(std::abs(got), &exponent));
    if (std::ssize(significands) == fewest_telling) return true;
  }
  return false;
}

Found reproduced_narrow_sums(Failure& failure) {
  const ProbedSums::State state = failure.sums().state;
  if ((state != unprobed && state != out_of_reach) || failure.may_be_chance()) return std::nullopt;
  Found found = reproduced(failure, &Reproduction::narrow_sums, Cause::narrow_accumulator);
  if (found && state == out_of_reach) found->is_tentative = !has_varied_errors(*failure.part());
  return found;
}

// Where nothing is computed before the rounding, as in a cast, nothing else can chop an element.
Found truncation_in_places(Failure& failure) {
  const auto is_exact = [](const Sample& each) { return each.expected.error == 0; };
  if (failure.anatomy.adds_terms() || failure.seen.errors->max_ulp < 0.501 ||
      failure.part() == nullptr || !std::ranges::all_of(failure.part()->samples(), is_exact))
    return std::nullopt;
  return failure.looks_like(Cause::truncation, failure.has_few_wrong());
}

Found wrong_rounding(Failure& failure) {
  // Any small error before the last rounding tips the same elements.
  const bool is_tentative = failure.has_few_wrong() || failure.anatomy.normaliser();
  if (failure.seen.cause == Cause::truncation && failure.seen.errors->max_ulp < 0.501)
    return Finding{Cause::wrong_rounding, "each is the wrong one of the two nearest values",
                   is_tentative};
  return failure.looks_like(Cause::wrong_rounding, is_tentative);
}

// Where a probe could have shown a narrow sum and did not, only other cases can vouch for one.
Found errors_of_narrow_sums(Failure& failure) {
  const Reproduction* part = failure.part();
  if (part == nullptr || failure.sums().state == sound || !failure.anatomy.adds_terms())
    return std::nullopt;
  const std::optional<DType> type = part->accumulator_that_fits();
  if (!type || failure.contract.accumulator == type) return std::nullopt;
  const std::string sums = "sums kept in " + name_of(*type);
  const std::string size = "the errors are of the size that " + sums + " make";
  if (failure.sums().state == unseen || failure.sums().state == out_of_reach)
    return Finding{Cause::narrow_accumulator, size, true};
  if (failure.anatomy.normaliser()) return std::nullopt;
  if (!failure.may_be_chance() && have_stalled(part->samples(), format_of(*type)))
    return Finding{Cause::narrow_accumulator,
                   "most outputs stop at a power of two, as " + sums + " do"};
  if (!look_like_rounding(part->samples(), part->format())) return std::nullopt;
  return Finding{Cause::narrow_accumulator,
                 size + ", are spread over the outputs, and fit no wrong factor"};
}

Found rounded_step(Failure& failure) {
  Found found = reproduced(failure, &Reproduction::rounded_step, Cause::rounded_step);
  if (!found) return std::nullopt;
  // In a sum of a few terms, rounding the total is much like keeping it in the narrow type.
  found->is_tentative |= !has_varied_errors(*failure.part()) || failure.part()->narrow_sums();
  return found;
}

Found misplaced_eps(Failure& failure) {
  Found found = reproduced(failure, &Reproduction::misplaced_eps, Cause::misplaced_eps);
  if (found) found->is_tentative |= failure.is_slight();
  return found;
}

Found one_pass_variance(Failure& failure) {
  if (failure.part() == nullptr || !failure.part()->errors_fit_one_pass_variance())
    return std::nullopt;
  return reproduced(failure, &Reproduction::one_pass_variance, Cause::cancellation)
      .value_or(Finding{
          Cause::cancellation,
          "the errors are of the size that a variance taken as E[x^2] - E[x]^2 in f32 makes",
          true});
}

// The strongest evidence comes first.
constexpr std::array hypotheses = {tight_tolerance,
                                   unwritten,
                                   firm_truncation,
                                   probed_lost_terms,
                                   special_value_or_overflow,
                                   probed_narrow_sums,
                                   possible_truncation,
                                   flush_to_zero,
                                   hidden_overflow,
                                   no_maximum,
                                   lost_tail,
                                   broken_sums,
                                   narrow_operands,
                                   approximate_function,
                                   reproduced_narrow_sums,
                                   truncation_in_places,
                                   wrong_rounding};

// Tried where those give no firm cause. A firm one from here replaces a guess.
constexpr std::array further_hypotheses = {misplaced_eps, rounded_step, one_pass_variance};

Finding best_finding(Failure& failure) {
  Found found;
  for (const auto* next = hypotheses.begin(); !found && next != hypotheses.end(); ++next)
    found = (*next)(failure);
  // That a wider contract would pass the output is weaker evidence than making its very errors.
  const bool is_only_allowed =
      found && found->cause != failure.seen.cause &&
      (found->cause == Cause::flush_to_zero || found->cause == Cause::approximate_function);
  if (found && found->cause != Cause::unknown && !found->is_tentative && !is_only_allowed)
    return *found;
  for (const auto hypothesis : further_hypotheses) {
    const Found further = hypothesis(failure);
    if (further && !further->is_tentative) return *further;
    if (!found) found = further;
  }
  return (found ? found : errors_of_narrow_sums(failure)).value_or(Finding{});
}

// The choices of --contract that declare a cause, the mildest first.
std::vector<std::string> declarations_of(Cause cause, DType dtype) {
  if (cause == Cause::flush_to_zero) return {"flush_to_zero"};
  if (cause == Cause::approximate_function) return {"tanh_approx"};
  if (cause == Cause::narrow_operands) return {"tf32", "operands=bf16"};
  if (cause != Cause::narrow_accumulator) return {};
  if (size_of(dtype) == 2) return {"accumulator=" + name_of(dtype)};
  return {"fp8_mma", "accumulator=f16", "accumulator=bf16"};
}

}  // namespace

void explain_failure(const Problem& problem, const Tensors& results, const Contract& contract,
                     Judgement& judgement, const std::function<ProbedSums()>& probe) {
  if (judgement.verdict != Verdict::fail || !judgement.errors || problem.op->judge) return;
  Failure failure(problem, results, contract, judgement, probe);
  Finding finding = best_finding(failure);
  for (const std::string& choice : declarations_of(finding.cause, problem.dtype)) {
    if (contract.tolerance.is_given() || (choice == "fp8_mma" && size_of(problem.dtype) > 1) ||
        !failure.passes_with(choice))
      continue;
    finding.evidence += "; it passes with --contract " + choice;
    break;
  }
  judgement.explain(finding);
}

}  // namespace halfcheck
