#include "judge/judgement.hpp"

#include <algorithm>
#include <numeric>

namespace halfcheck {

std::string name_of(Verdict verdict) {
  switch (verdict) {
    case Verdict::pass: return "pass";
    case Verdict::fail: return "fail";
    case Verdict::inconclusive: return "inconclusive";
    default: return "skip";
  }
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
  cause = finding.cause;
  evidence = finding.evidence;
  is_tentative = finding.is_tentative;
}

std::string Judgement::full_reason() const {
  std::string text = evidence.empty() ? reason : reason + ": " + evidence;
  for (const std::string& remark : remarks) text += "; " + remark;
  return text;
}

Judgement Judgement::failure(Cause cause, std::string reason) {
  return {.verdict = Verdict::fail, .reason = std::move(reason), .cause = cause};
}

Judgement Judgement::skipped(std::string reason) {
  return {.verdict = Verdict::skip, .reason = std::move(reason)};
}

}  // namespace halfcheck
