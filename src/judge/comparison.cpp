#include "judge/comparison.hpp"

#include <fmt/format.h>

#include <atomic>
#include <utility>

#include "judge/element_rule.hpp"
#include "judge/statistics.hpp"
#include "judge/symptoms.hpp"
#include "judge/wrong_places.hpp"
#include "support/text.hpp"
#include "support/vectorised.hpp"

namespace halfcheck {
namespace {

struct Worst {
  double over_bound = -1;
  std::int64_t index = 0;
  Estimate expected;
};

struct Tally {
  Errors errors;
  Counts counts;
  Histogram histogram;
  Symptoms symptoms;
  Worst worst;
  bool expects_nonzero = false;

  void include(const Tally& other) {
    errors.include(other.errors);
    counts.include(other.counts);
    histogram.include(other.histogram);
    symptoms.include(other.symptoms);
    if (other.worst.over_bound > worst.over_bound) worst = other.worst;
    expects_nonzero |= other.expects_nonzero;
  }
};

// Leaves out elements with a negative error.
HALFCHECK_VECTORISED
void add_to_histogram(const BatchValues& ulps, int size, double largest, Histogram& histogram) {
  const int last = Histogram::bin_of(largest);
  std::int64_t below = 0;
  double limit = 0.5;
  for (int bin = 0; bin <= last; ++bin, limit *= 2) {
    const double top = bin < last ? limit : infinity;
    std::int64_t within = 0;
#pragma omp simd reduction(+ : within)
    for (int i = 0; i < size; ++i) within += ulps[i] >= 0 && ulps[i] <= top ? 1 : 0;
    histogram.counts.at(bin) += within - std::exchange(below, within);
  }
}

// Most elements are finite and plainly inside their bound. This measures those without branching,
// and marks each of the rest with a 1 in `doubtful`.
HALFCHECK_VECTORISED
bool screen(const Batch& batch, const BatchValues& gots, const FloatFormat format, bool exact_bits,
            Tally& tally, BatchValues& doubtful) {
  BatchValues ulps;
  const double largest = format.max();
  const double least_nonzero = format.min_subnormal() / 2;
  const double zero_is_sure = exact_bits ? 0 : 1;  // The sign of zero needs a closer look.
  const int size = batch.size;
  double ulp = 0;
  double relative = 0;
  double over_bound = 0;
  double any_doubt = 0;
#pragma omp simd reduction(max : ulp, relative, over_bound, any_doubt)
  for (int i = 0; i < size; ++i) {
    const double value = batch.value[i];
    const double got = gots[i];
    const double bound = batch.error[i] + ElementRule::rounding_reach(value, got, format);
    const Errors found = ElementRule::finite_errors(value, got, bound, format);
    double sure = found.over_bound < 1 ? 1 : 0;
    sure = std::abs(got) < largest ? sure : 0;
    sure = bound < infinity ? sure : 0;
    const double sure_of_zero = std::abs(value) < least_nonzero ? zero_is_sure : 0;
    sure = got != 0 ? sure : sure * sure_of_zero;
    doubtful[i] = 1 - sure;
    ulps[i] = sure != 0 ? found.max_ulp : -1;
    any_doubt = std::max(any_doubt, 1 - sure);
    ulp = std::max(ulp, sure != 0 ? found.max_ulp : 0.0);
    relative = std::max(relative, sure != 0 ? found.max_relative : 0.0);
    over_bound = std::max(over_bound, sure != 0 ? found.over_bound : 0.0);
  }
  tally.errors.include({ulp, relative, over_bound});
  add_to_histogram(ulps, size, ulp, tally.histogram);
  return any_doubt != 0;
}

class Comparison : public Expectation {
 public:
  Comparison(const Tensor& got, const Contract& contract)
      : Expectation(contract),
        got_(got),
        statistics_(got.shape(), element_rule().format().fraction_bits <
                                     contract.accumulator_format().fraction_bits) {}

  const Tensor* output() const override { return &got_; }

  Judgement conclude() const {
    Tally all;
    for (const Tally& tally : tallies_) all.include(tally);
    Judgement judgement{.errors = all.errors, .counts = all.counts};
    if (!is_boolean()) judgement.histogram = all.histogram;
    if (all.counts.wrong > 0) {
      auto [cause, evidence] = all.symptoms.finding();
      if (const auto finding = statistics_.finding(); finding && cause == "unknown") {
        std::tie(cause, evidence) = std::tie(finding->cause, finding->evidence);
      }
      judgement.verdict = Verdict::fail;
      judgement.cause = cause;
      judgement.reason = fmt::format("{} of {} wrong{}{}", grouped(all.counts.wrong),
                                     counted(all.counts.elements, "element"),
                                     evidence.empty() ? "" : ": ", evidence);
      judgement.worst = describe(all.worst);
      judgement.wrong_map = wrong_places_.map();
      judgement.is_tentative =
          all.counts.wrong < Judgement::fewest_telling &&
          (cause == "truncation" || cause == "wrong_rounding" || cause == "flush_to_zero");
    } else if (const std::optional<Finding> finding = statistics_.finding()) {
      judgement.verdict = Verdict::fail;
      judgement.cause = finding->cause;
      judgement.reason = "each element is within its bound, but " + finding->evidence;
    } else if (all.counts.unjudged > 0 && all.counts.unjudged == all.counts.elements) {
      judgement.verdict = Verdict::inconclusive;
      judgement.reason = "no element has a defined answer for these inputs";
    } else if (all.expects_nonzero && !rejects_zero_) {
      judgement.verdict = Verdict::inconclusive;
      judgement.reason = "an all-zero output would pass too";
    }
    return judgement;
  }

 private:
  bool is_boolean() const { return got_.dtype() == DType::boolean; }

  // A truth value has one right answer, whatever the tolerance.
  ElementRule element_rule() const {
    if (is_boolean()) return {formats::f32, Contract{}, std::nullopt};
    return {format_of(got_.dtype()), contract(), exact_rule()};
  }

  void begin(std::int64_t part_count) override { tallies_.resize(part_count); }

  void take(std::int64_t part, const Batch& batch) override {
    Tally& tally = tallies_[part];
    const ElementRule rule = element_rule();
    BatchValues gots;
    BatchValues doubtful;
    got_.read(batch.first, std::span(gots).first(batch.size));
    tally.counts.elements += batch.size;
    for (int i = 0; i < batch.size && !rejects_zero_.load(std::memory_order_relaxed); ++i) {
      probe_zero(batch[i], rule, tally);
    }

    if (rule.is_plain_bound()) statistics_.take(batch, gots, rule.format());
    if (!rule.is_plain_bound()) {
      doubtful.fill(1);
    } else if (!screen(batch, gots, rule.format(), rule.wants_exact_bits(), tally, doubtful)) {
      return;
    }
    for (int i = 0; i < batch.size; ++i) {
      if (doubtful[i] != 0) examine(batch.first + i, batch[i], gots[i], rule, tally);
    }
  }

  void probe_zero(const Estimate& expected, const ElementRule& rule, Tally& tally) {
    if (expected.value == 0 || rule.rounded(expected.value) == 0) return;
    tally.expects_nonzero = true;
    if (rule.judges(expected) && !rule.accepts(expected, 0)) rejects_zero_ = true;
  }

  void examine(std::int64_t index, const Estimate& expected, double got, const ElementRule& rule,
               Tally& tally) {
    count_specials(expected, got, rule, tally.counts);
    if (!rule.judges(expected)) {
      ++tally.counts.unjudged;
      return;
    }
    const Errors errors = rule.errors(expected, got);
    if (!is_boolean()) tally.errors.include(errors);
    ++tally.histogram.counts.at(Histogram::bin_of(errors.max_ulp));
    if (rule.accepts(expected, got)) return;
    wrong_places_.add(index);
    ++tally.counts.wrong;
    tally.symptoms.add(got_.is_poison(index) ? Symptom::unwritten
                                             : symptom_of(expected, got, rule));
    if (errors.over_bound > tally.worst.over_bound) {
      tally.worst = {errors.over_bound, index, expected};
    }
  }

  static void count_specials(const Estimate& expected, double got, const ElementRule& rule,
                             Counts& counts) {
    const FloatFormat& format = rule.format();
    const double best = rule.rounded(expected.value);
    const double outward = std::abs(got) - std::abs(expected.value);
    counts.nan += std::isnan(got) ? 1 : 0;
    counts.inf += std::isinf(got) ? 1 : 0;
    counts.flushed += got == 0 && best != 0 && std::abs(best) < format.min_normal() ? 1 : 0;
    counts.saturated += std::abs(got) == format.max() && -outward > format.ulp(got) / 2 ? 1 : 0;
    const bool is_tie = expected.error == 0 && outward == format.ulp(expected.value) / 2;
    counts.ties_away += is_tie && std::isfinite(got) && got != best ? 1 : 0;
  }

  WrongElement describe(const Worst& worst) const {
    const ElementRule rule = element_rule();
    Tensor best({got_.dtype(), {}});
    best.set(0, rule.rounded(worst.expected.value));
    const auto [lowest, highest] = rule.allowed(worst.expected);
    return {.index = coordinates(worst.index, got_.shape()),
            .expected = worst.expected.value,
            .got = got_.at(worst.index),
            .expected_bits = best.bits(0),
            .got_bits = got_.bits(worst.index),
            .lowest_allowed = lowest,
            .highest_allowed = highest};
  }

  const Tensor& got_;
  std::vector<Tally> tallies_;
  std::atomic<bool> rejects_zero_ = false;
  Statistics statistics_;
  WrongPlaces wrong_places_{got_};
};

class Collector : public Expectation {
 public:
  Collector(std::int64_t size, const Contract& contract) : Expectation(contract), estimates(size) {}

  std::vector<Estimate> estimates;

 private:
  void begin(std::int64_t) override {}
  void take(std::int64_t, const Batch& batch) override {
    for (int i = 0; i < batch.size; ++i) estimates[batch.first + i] = batch[i];
  }
};

}  // namespace

Judgement compare(const Tensor& got, const Contract& contract, const Reference& reference) {
  Comparison comparison(got, contract);
  reference(comparison);
  Judgement judgement = comparison.conclude();
  if (judgement.verdict == Verdict::inconclusive && judgement.counts.unjudged < got.size() - 1) {
    // No element's bound rejects zero, but the statistics may.
    const Tensor zeros(got.type());
    Comparison control(zeros, contract);
    reference(control);
    if (control.conclude().verdict == Verdict::fail)
      judgement = {
          .errors = judgement.errors, .counts = judgement.counts, .histogram = judgement.histogram};
  }
  if (judgement.counts.elements != got.size())
    throw std::logic_error("a reference has the wrong size");
  return judgement;
}

Collected collect(std::int64_t size, const Contract& contract, const Reference& reference) {
  Collector collector(size, contract);
  reference(collector);
  return {std::move(collector.estimates), collector.exact_rule()};
}

}  // namespace halfcheck
