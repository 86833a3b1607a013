#include "judge/comparison.hpp"

#include <fmt/format.h>

#include <atomic>

#include "judge/element_rule.hpp"
#include "judge/screen.hpp"
#include "judge/statistics.hpp"
#include "judge/symptoms.hpp"
#include "judge/wrong_places.hpp"
#include "support/text.hpp"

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

class Comparison : public Expectation {
 public:
  Comparison(const Tensor& got, const Contract& contract)
      : Expectation(contract),
        got_(got),
        statistics_(got.shape(), element_rule().format().fraction_bits <
                                     contract.accumulator_format().fraction_bits) {}

  const Tensor* output() const override { return &got_; }

  // Skips what follows the first wrong element.
  void stop_early() { stops_early_ = true; }

  // Correctly rounded outputs only dilute what the statistics find, and most of a sound tensor's
  // batches hold nothing else. So those can wait until the others have shown something.
  void leave_out_rounded_batches() { leaves_out_rounded_ = true; }
  bool needs_all_batches() const { return has_left_out_ && statistics_.finding(); }

  Judgement conclude() const {
    Tally all;
    for (const Tally& tally : tallies_) all.include(tally);
    Judgement judgement{.errors = all.errors, .counts = all.counts};
    if (!is_boolean()) judgement.histogram = all.histogram;
    if (all.counts.wrong > 0) {
      judgement.verdict = Verdict::fail;
      judgement.observation = fmt::format("{} of {} wrong", grouped(all.counts.wrong),
                                          counted(all.counts.elements, "element"));
      judgement.explain(all.symptoms.appearance());
      judgement.worst = describe(all.worst);
      judgement.wrong_map = wrong_places_.map();

    } else if (const std::optional<Finding> finding = statistics_.finding()) {
      judgement.verdict = Verdict::fail;
      judgement.observation = "each element is within its bound, but " + finding->evidence;
      judgement.explain({finding->cause, ""});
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
    if (is_refuted_.load(std::memory_order_relaxed)) return;
    Tally& tally = tallies_[part];
    const ElementRule rule = element_rule();
    BatchValues gots;
    BatchValues ulps;
    got_.read(batch.first, std::span(gots).first(batch.size));
    tally.counts.elements += batch.size;
    for (int i = 0; i < batch.size && !rejects_zero_.load(std::memory_order_relaxed); ++i) {
      probe_zero(batch[i], rule, tally);
    }

    Errors errors;
    const bool has_doubts = screen(batch, gots, rule, errors, tally.histogram, ulps);
    tally.errors.include(errors);
    if (leaves_out_rounded_ && !has_doubts && errors.max_ulp <= 0.5) {
      if (!has_left_out_) has_left_out_ = true;
    } else if (rule.is_plain_bound()) {
      statistics_.take(batch, gots, rule.format());
    }
    if (!has_doubts) return;
    for (int i = 0; i < batch.size; ++i) {
      if (ulps[i] < 0) examine(batch.first + i, batch[i], gots[i], rule, tally);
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
    if (stops_early_) is_refuted_ = true;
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
    const double sign = lowest == 0 ? worst.expected.value : lowest;  // From -0 to 0 is one value.
    return {.index = coordinates(worst.index, got_.shape()),
            .expected = worst.expected.value,
            .got = got_.at(worst.index),
            .expected_bits = best.bits(0),
            .got_bits = got_.bits(worst.index),
            .lowest_allowed = lowest == highest ? std::copysign(lowest, sign) : lowest,
            .highest_allowed = highest};
  }

  const Tensor& got_;
  std::vector<Tally> tallies_;
  std::atomic<bool> rejects_zero_ = false;
  bool stops_early_ = false;
  std::atomic<bool> is_refuted_ = false;
  bool leaves_out_rounded_ = false;
  std::atomic<bool> has_left_out_ = false;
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

// A small output is not worth the risk of running its reference twice.
Judgement judge_elements(const Tensor& got, const Contract& contract, const Reference& reference) {
  if (got.size() >= 1 << 20) {
    Comparison quick(got, contract);
    quick.leave_out_rounded_batches();
    reference(quick);
    Judgement judgement = quick.conclude();
    if (judgement.counts.wrong > 0 || !quick.needs_all_batches()) return judgement;
  }
  Comparison whole(got, contract);
  reference(whole);
  return whole.conclude();
}

}  // namespace

Judgement compare(const Tensor& got, const Contract& contract, const Reference& reference) {
  Judgement judgement = judge_elements(got, contract, reference);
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

bool passes(const Tensor& got, const Contract& contract, const Reference& reference) {
  Comparison comparison(got, contract);
  comparison.stop_early();
  reference(comparison);
  return comparison.conclude().verdict == Verdict::pass;
}

Collected collect(std::int64_t size, const Contract& contract, const Reference& reference) {
  Collector collector(size, contract);
  reference(collector);
  return {std::move(collector.estimates), collector.exact_rule()};
}

}  // namespace halfcheck
