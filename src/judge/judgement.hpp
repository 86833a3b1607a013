#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/cause.hpp"
#include "tensor/tensor.hpp"

namespace halfcheck {

enum class Verdict : std::uint8_t { pass, fail, inconclusive, skip };

inline constexpr std::array all_verdicts = {Verdict::pass, Verdict::fail, Verdict::inconclusive,
                                            Verdict::skip};

std::string name_of(Verdict verdict);

// The largest errors over the judged elements. A wrong NaN or infinity makes them infinite.
struct Errors {
  double max_ulp = 0;
  double max_relative = 0;
  double over_bound = 0;

  void include(const Errors& other);
};

struct Counts {
  std::int64_t elements = 0;
  std::int64_t wrong = 0;
  std::int64_t unjudged = 0;
  std::int64_t nan = 0;
  std::int64_t inf = 0;
  std::int64_t flushed = 0;    // Zero, where the reference rounds to a subnormal value.
  std::int64_t saturated = 0;  // The largest value, where the reference overflows.
  std::int64_t ties_away = 0;  // An exact tie that went away from zero, to the odd neighbour.
  std::int64_t at_steps = 0;   // With two right answers, as a step may go either way.

  void include(const Counts& other);

  static constexpr auto fields = std::to_array<std::pair<const char*, std::int64_t Counts::*>>(
      {{"elements", &Counts::elements},
       {"wrong", &Counts::wrong},
       {"unjudged", &Counts::unjudged},
       {"nan", &Counts::nan},
       {"inf", &Counts::inf},
       {"flushed", &Counts::flushed},
       {"saturated", &Counts::saturated},
       {"ties_away", &Counts::ties_away},
       {"at_steps", &Counts::at_steps}});
};

// How many judged elements lie within 0.5, 1, 2, 4, ... ULP. The last bin holds all the rest.
struct Histogram {
  static constexpr int bins = 20;

  std::array<std::int64_t, bins> counts{};

  static int bin_of(double ulp);
  std::int64_t total() const;
  void include(const Histogram& other);
};

// A tensor as rows of its last dimension, cut into a coarse grid. Each digit is the share of a
// cell's elements that are wrong, in ninths, rounded up.
struct WrongMap {
  static constexpr std::int64_t most_rows = 16;
  static constexpr std::int64_t most_cols = 48;

  Shape shape;
  std::vector<std::string> cells;
};

struct WrongElement {
  Shape index;
  double expected = 0;  // Unrounded.
  double got = 0;
  std::uint64_t expected_bits = 0;
  std::uint64_t got_bits = 0;
  double lowest_allowed = 0;
  double highest_allowed = 0;
};

// A likely cause, and what points to it.
struct Finding {
  Cause cause = Cause::unknown;
  std::string evidence;
  bool is_tentative = false;  // It may be chance, so it needs the support of other cases.
};

// How one of several outputs fared.
struct OutputSummary {
  std::string name;
  Verdict verdict = Verdict::pass;
  std::optional<Errors> errors;
  Counts counts;
  Histogram histogram;
  std::string hash;  // Of its bits.
};

struct Judgement {
  Verdict verdict = Verdict::pass;
  std::string reason;  // What was seen, for every verdict but a pass. Reports show full_reason().
  Cause cause = Cause::none;
  std::optional<Errors> errors;
  Counts counts;
  Histogram histogram;
  std::optional<WrongElement> worst;
  std::optional<WrongMap> wrong_map;
  // The output that all the above is about: the first that failed, or else the main one. Empty for
  // a fault of conduct, such as a race.
  std::string output;
  std::vector<OutputSummary> outputs;  // Of all that were judged, unless that is only "out".
  bool was_refused = false;            // Rightly.
  bool has_empty_input = false;

  std::string evidence;              // What points to the cause.
  bool is_tentative = false;         // As in Finding.
  bool names_line = false;           // As in KernelFault.
  std::vector<std::string> remarks;  // What later stages of a run have to add.

  Finding finding() const { return {cause, evidence, is_tentative}; }
  // Replaces the cause and its evidence.
  void explain(const Finding& finding);
  // "reason: evidence; remark; remark".
  std::string full_reason() const;

  static Judgement failure(Cause cause, std::string reason);
  static Judgement skipped(std::string reason);
};

}  // namespace halfcheck
