#include "judge/judgement.hpp"

#include <algorithm>
#include <numeric>

#include "support/text.hpp"

namespace halfcheck {

std::string name_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::pass: return "pass";
    case Verdict::fail: return "fail";
    case Verdict::inconclusive: return "inconclusive";
    default: return "skip";
  }
}

const std::vector<std::string>& known_causes() {
  static const std::vector<std::string> causes = split(
      // Of a wrong value.
      "unwritten tight_tolerance truncation lost_terms special_value overflow narrow_accumulator "
      "flush_to_zero narrow_operands approximate_function wrong_rounding unknown "
      // Of a kernel's or a command's conduct.
      "wrong_dtype wrong_shape out_of_bounds misaligned input_modified race unwritten_shared hang "
      "deadlock trap launch crash bad_answer error not_refused not_deterministic "
      "invalid_permutation biased_permutation seed_ignored "
      // Against a baseline, or another tensor.
      "accuracy_loss vanished non_finite unequal",
      ' ');
  return causes;
}

void Errors::include(const Errors& other) {
  max_ulp = std::max(max_ulp, other.max_ulp);
  max_relative = std::max(max_relative, other.max_relative);
  over_bound = std::max(over_bound, other.over_bound);
}

void Counts::include(const Counts& other) {
  for (const auto& field : fields) this->*field.second += other.*field.second;
}

int Histogram::bin_of(double ulp) {
  int bin = 0;
  while (bin < bins - 1 && !(ulp <= power_of_two(bin - 1))) ++bin;
  return bin;
}

std::int64_t Histogram::total() const { return std::reduce(counts.begin(), counts.end()); }

void Histogram::include(const Histogram& other) {
  std::ranges::transform(counts, other.counts, counts.begin(), std::plus());
}

void Judgement::explain(const Finding& finding) {
  if (observation.empty()) observation = reason;
  is_tentative = finding.is_tentative;
  cause = finding.cause;
  reason = observation + (finding.evidence.empty() ? "" : ": " + finding.evidence);
}

Judgement Judgement::failure(std::string cause, std::string reason) {
  return {.verdict = Verdict::fail, .reason = std::move(reason), .cause = std::move(cause)};
}

Judgement Judgement::skipped(std::string reason) {
  return {.verdict = Verdict::skip, .reason = std::move(reason)};
}

}  // namespace halfcheck
