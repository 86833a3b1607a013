#pragma once

#include <optional>
#include <vector>

#include "diagnose/anatomy.hpp"
#include "diagnose/hypotheses.hpp"
#include "results/results.hpp"
#include "subjects/subject.hpp"

namespace halfcheck {

struct Probed {
  ProbedSums sums;
  std::optional<Accumulator> accumulator;
};

inline constexpr const char* plain_sum_evidence =
    "a probe finds it wrong even where no sum needs rounding";
std::string lost_end_evidence(const std::string& end, bool is_lost);

// A probe is no case: what goes wrong in one gives nothing, and is left to the cases to report.
std::optional<Tensor> output_of(Subject& subject, const Problem& problem, const std::string& output,
                                std::uint64_t seed);
bool has_pattern(const Op& op, std::string_view name);

// Runs a subject at one case's shape and attributes, on sums that are zero but for a large first
// term, small terms at each power of two, and the large term negated last. In any order some small
// term meets the large one, and survives only if the accumulator spans both.
class SumProbe {
 public:
  SumProbe(const Anatomy& like, Subject& subject, std::uint64_t seed);

  // Nothing if the op has no such sums, or the subject gets even the easiest one wrong.
  std::optional<Accumulator> accumulator() const;
  // That, or else what is wrong with the sums. Any width below f32's counts as narrow.
  Probed run() const;

 private:
  struct Terms {
    double first;
    double small;
    double last;
  };
  struct Outcome {
    std::int64_t telling = 0;
    std::int64_t wrong = 0;
    std::int64_t zero = 0;
    std::int64_t doubled = 0;
  };

  std::optional<std::string> lost_end(const std::vector<std::int64_t>& elements) const;
  Problem with_terms(const Terms& terms) const;
  std::vector<std::int64_t> telling_elements(int bits) const;
  Terms spanning(int bits) const;
  Outcome run(const Terms& terms, const std::vector<std::int64_t>& elements) const;

  Subject& subject_;
  std::uint64_t seed_;
  std::string output_;
  bool is_attention_;
  bool has_other_sums_;
  std::optional<Problem> layout_;
  DType term_dtype_;
};

// By whichever probes suit the output's sums.
Probed probe_sums(const Anatomy& like, Subject& subject, std::uint64_t seed);

// The narrowest accumulator behind the cases of one op and dtype. Nothing for an op without sums.
std::optional<Accumulator> measure_accumulator(const std::vector<Case>& cases, Subject& subject,
                                               std::uint64_t seed);

}  // namespace halfcheck
