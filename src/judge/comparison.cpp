#include "judge/comparison.hpp"

#include <fmt/format.h>

#include <atomic>

#include "bounds/long_sum.hpp"
#include "judge/element_rule.hpp"
#include "judge/error_shape.hpp"
#include "judge/screen.hpp"
#include "judge/statistics.hpp"
#include "judge/suspects.hpp"
#include "judge/symptoms.hpp"
#include "judge/wrong_places.hpp"
#include "support/text.hpp"
#include "support/vectorised.hpp"
#include "tensor/conversion.hpp"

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
  Suspects suspects;

  void include(const Tally& other) {
    errors.include(other.errors);
    counts.include(other.counts);
    histogram.include(other.histogram);
    symptoms.include(other.symptoms);
    if (other.worst.over_bound > worst.over_bound) worst = other.worst;
    suspects.include(other.suspects);
  }
};

// What one pass of a reference over the output does.
struct Pass {
  ZerosFail zeros = ZerosFail::somewhere;
  bool stops_early = false;  // Skips what follows the first wrong element.
  // Correctly rounded outputs only dilute what the statistics find, and most of a sound tensor's
  // batches hold nothing else. So those can wait until the others have shown something.
  bool leaves_out_rounded = false;
  double widening = 1;  // Of what the statistics allow, for orders that periodic terms make worse.
  // A row's outputs share operands, and so may share their noise. Four deviations of it then count
  // as drift, which the tests' own margins take to six.
  bool shares_noise = false;
};

HALFCHECK_VECTORISED
void widen(Batch& batch, const Pass pass) {
  const int size = batch.size;
  const double shared = pass.shares_noise ? 4 : 0;
  const double kept = pass.shares_noise ? 0 : 1;
#pragma omp simd
  for (int i = 0; i < size; ++i) {
    const double for_order = (pass.widening - 1) * (batch.drift[i] + batch.noise[i]);
    const double drift = batch.drift[i] + for_order + shared * batch.noise[i];
    batch.drift[i] = drift < infinity ? drift : infinity;
    batch.noise[i] *= kept;
  }
}

class Comparison : public Expectation {
 public:
  Comparison(const Tensor& got, const Contract& contract, const Pass& pass, const std::string& name)
      : Expectation(contract),
        got_(got),
        pass_(pass),
        statistics_(
            name, got.shape(),
            element_rule().format().fraction_bits < contract.accumulator_format().fraction_bits),
        zeros_(got.shape(), pass.zeros) {}

  void run(const Reference& reference) {
    reference(*this);
    for (const Tally& tally : tallies_) all_.include(tally);
  }

  const Tensor* output() const override { return &got_; }

  const Statistics& statistics() const { return statistics_; }
  bool has_left_out_batches() const { return has_left_out_; }
  bool has_wrong_element() const { return all_.counts.wrong > 0; }

  // Holds the most suspect elements to the tighter bound.
  void examine_suspects() {
    const ElementRule rule = element_rule();
    unexamined_ = all_.suspects.count();
    std::int64_t terms = 0;
    for (const Suspect& suspect : std::move(all_.suspects).kept()) {
      const bool has_enough = pass_.stops_early ? has_wrong_element()
                                                : all_.counts.wrong >= fewest_telling &&
                                                      terms > max_terms_after_failure;
      if (has_enough || terms > max_terms) break;
      const LongSum sum(addends()(suspect.index), contract());
      terms += sum.size();
      --unexamined_;
      if (sum.allows(suspect.expected, suspect.distance)) continue;
      const Estimate tight = sum.tightened(suspect.expected);
      const double got = got_.at(suspect.index);
      if (rule.accepts(tight, got)) continue;
      const Errors errors = rule.errors(tight, got);
      all_.errors.include(errors);
      note_wrong(suspect.index, tight, errors, rule, all_);
    }
  }

  // By the elements alone.
  Judgement judgement() const {
    Judgement judgement{.errors = all_.errors, .counts = all_.counts};
    if (!is_boolean()) judgement.histogram = all_.histogram;
    if (!has_wrong_element()) return judgement;
    judgement.verdict = Verdict::fail;
    judgement.reason =
        fmt::format("{}{} of {} wrong", unexamined_ > 0 ? "at least " : "",
                    grouped(all_.counts.wrong), counted(all_.counts.elements, "element"));
    judgement.explain(all_.symptoms.appearance());
    judgement.worst = describe(all_.worst);
    judgement.wrong_map = wrong_places_.map();
    return judgement;
  }

  bool zeros_would_pass() const { return zeros_.passes_everywhere(tightening(), contract()); }
  std::optional<std::int64_t> row_where_zeros_would_pass() const {
    return zeros_.passing_row(tightening(), contract());
  }

  // The most that the sampled elements' terms call for.
  double widening_for(const Anomaly& anomaly) const {
    double widening = 1;
    std::int64_t terms = 0;
    for (const std::int64_t index : anomaly.sample) {
      if (!addends() || terms > max_terms_after_failure) break;
      const LongSum sum(addends()(index), contract());
      widening = std::max(widening, sum.widening_for_order());
      terms += sum.size();
    }
    return widening;
  }

 private:
  // The tighter bound takes about 50 ns a term.
  static constexpr std::int64_t max_terms = 1 << 25;
  static constexpr std::int64_t max_terms_after_failure = 1 << 20;

  // A tolerance replaces every bound.
  AddendsOf tightening() const { return element_rule().is_plain_bound() ? addends() : nullptr; }

  bool is_boolean() const { return got_.dtype() == DType::boolean; }

  ElementRule element_rule() const {
    if (!is_float(got_.dtype())) return ElementRule(DiscreteRule(got_.dtype()));
    return {format_of(got_.dtype()), contract(), exact_rule()};
  }

  void begin(std::int64_t part_count) override {
    tallies_.resize(part_count);
    zeros_.begin(part_count);
  }

  void take(std::int64_t part, const Batch& batch) override {
    if (is_refuted_.load(std::memory_order_relaxed)) return;
    Tally& tally = tallies_[part];
    const ElementRule rule = element_rule();
    BatchValues gots;
    BatchValues ulps;
    got_.read(batch.first, std::span(gots).first(batch.size));
    tally.counts.elements += batch.size;
    zeros_.take(part, batch, rule);

    Errors errors;
    const bool has_doubts = screen(batch, gots, rule, errors, tally.histogram, ulps);
    tally.errors.include(errors);
    const bool is_rounded = !has_doubts && errors.max_ulp <= 0.5;
    if (pass_.leaves_out_rounded && is_rounded) {
      if (!has_left_out_) has_left_out_ = true;
    } else if (rule.is_plain_bound()) {
      add_to_statistics(batch, gots, rule.format());
    } else if (is_integer(got_.dtype())) {
      Batch moved = batch;
      BatchValues moved_gots = gots;
      rule.discrete()->move_into_binade(moved, moved_gots);
      add_to_statistics(moved, moved_gots, rule.format());
    }
    for (int i = 0; has_doubts && i < batch.size; ++i) {
      if (ulps[i] < 0) examine(batch.first + i, batch[i], gots[i], rule, tally);
    }
    if (!is_rounded && addends() && rule.is_plain_bound() && tally.counts.wrong == 0)
      tally.suspects.take(batch, gots, rule);
  }

  void add_to_statistics(const Batch& batch, const BatchValues& gots, const FloatFormat& format) {
    if (!has_slack(batch, format)) return;
    if (pass_.widening == 1 && !pass_.shares_noise) return statistics_.take(batch, gots, format);
    Batch widened = batch;
    widen(widened, pass_);
    statistics_.take(widened, gots, format);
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
    if (pass_.stops_early) is_refuted_ = true;
    note_wrong(index, expected, errors, rule, tally);
  }

  void note_wrong(std::int64_t index, const Estimate& expected, const Errors& errors,
                  const ElementRule& rule, Tally& tally) {
    wrong_places_.add(index);
    ++tally.counts.wrong;
    tally.symptoms.add(symptom_at(got_, index, expected, rule));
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
    if (rule.discrete()) {
      if (!is_integer(rule.discrete()->dtype())) return;
      counts.saturated += got == best && -outward > 0.5 ? 1 : 0;
      counts.ties_away += expected.error == 0 && outward == 0.5 && got != best ? 1 : 0;
      return;
    }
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
    // From -0 to 0 is one value.
    const double sign = lowest == 0 && !rule.discrete() ? worst.expected.value : lowest;
    return {.index = coordinates(worst.index, got_.shape()),
            .expected = worst.expected.value,
            .got = got_.at(worst.index),
            .expected_bits = best.bits(0),
            .got_bits = got_.bits(worst.index),
            .lowest_allowed = lowest == highest ? std::copysign(lowest, sign) : lowest,
            .highest_allowed = highest};
  }

  const Tensor& got_;
  Pass pass_;
  std::vector<Tally> tallies_;
  Tally all_;
  std::int64_t unexamined_ = 0;  // Suspects.
  std::atomic<bool> is_refuted_ = false;
  std::atomic<bool> has_left_out_ = false;
  Statistics statistics_;
  ZeroProbe zeros_;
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

// An output and its reference, which runs again only where a test has shown something.
class Inquiry {
 public:
  Inquiry(const Tensor& got, const Contract& contract, const Reference& reference, Pass pass,
          std::string name = {})
      : name_(std::move(name)),
        got_(got),
        contract_(contract),
        reference_(reference),
        first_(got, contract, as_first(pass, got), name_) {
    first_.run(reference);
  }

  const Comparison& first_pass() const { return first_; }

  // A pass or a failure. The tests that say most about a cause come first.
  Judgement judge() {
    if (first_.has_wrong_element()) return first_.judgement();
    std::optional<Anomaly> anomaly = in_tensor_or_tile();
    if (!anomaly) first_.examine_suspects();
    if (!anomaly && !first_.has_wrong_element()) anomaly = in_a_row();
    Judgement judgement = first_.judgement();
    if (!anomaly) return judgement;
    judgement.verdict = Verdict::fail;
    judgement.reason = "each element is within its bound, but " + anomaly->finding.evidence;
    judgement.explain({anomaly->finding.cause, ""});
    return judgement;
  }

 private:
  using Test = std::optional<Anomaly> (*)(const Statistics&);

  // A small output is not worth the risk of running its reference twice.
  static Pass as_first(Pass pass, const Tensor& got) {
    pass.leaves_out_rounded = got.size() >= 1 << 20;
    return pass;
  }

  static std::optional<Anomaly> first_odd_row(const Statistics& statistics) {
    const std::map<std::int64_t, Anomaly> rows = statistics.in_rows();
    return rows.empty() ? std::nullopt : std::optional(rows.begin()->second);
  }

  // An anomaly stands once no order of its elements' terms calls for more than was allowed.
  std::optional<Anomaly> confirmed(std::optional<Anomaly> anomaly, Pass pass, Test test) const {
    while (anomaly) {
      const double needed = first_.widening_for(*anomaly);
      if (needed <= pass.widening) break;
      pass.widening = needed;
      anomaly = again(pass, test);
    }
    return anomaly;
  }

  std::optional<Anomaly> again(const Pass& pass, Test test) const {
    Comparison comparison(got_, contract_, pass, name_);
    comparison.run(reference_);
    return test(comparison.statistics());
  }

  std::optional<Anomaly> in_tensor_or_tile() const {
    const Test test = [](const Statistics& statistics) { return statistics.in_tensor_or_tile(); };
    std::optional<Anomaly> anomaly = test(first_.statistics());
    if (anomaly && first_.has_left_out_batches()) anomaly = again({}, test);
    return confirmed(anomaly, {}, test);
  }

  std::optional<Anomaly> in_a_row() const {
    if (!first_odd_row(first_.statistics())) return std::nullopt;
    const Pass pass{.shares_noise = true};
    return confirmed(again(pass, first_odd_row), pass, first_odd_row);
  }

  std::string name_;
  const Tensor& got_;
  const Contract& contract_;
  const Reference& reference_;
  Comparison first_;
};

// Why a pass would show nothing, if so.
std::optional<std::string> why_inconclusive(const Comparison& comparison, const Counts& counts,
                                            const Reference& reference, const std::string& name) {
  const Tensor& got = *comparison.output();
  if (counts.unjudged > 0 && counts.unjudged == counts.elements)
    return "no element has a defined answer for these inputs";
  if (comparison.zeros_would_pass()) {
    // No element's bound rejects zero, but the statistics may.
    const Tensor zeros(got.type());
    const bool statistics_reject_zeros =
        counts.unjudged < got.size() - 1 &&
        Inquiry(zeros, comparison.contract(), reference, {}).judge().verdict == Verdict::fail;
    if (!statistics_reject_zeros) return "an all-zero output would pass too";
  }
  const std::optional<std::int64_t> index = comparison.row_where_zeros_would_pass();
  if (!index) return std::nullopt;
  return fmt::format("zeros would pass too in the row from {}{}", name,
                     to_text(coordinates(*index - *index % got.shape().back(), got.shape())));
}

}  // namespace

Judgement compare(const Tensor& got, const Contract& contract, const Reference& reference,
                  ZerosFail zeros, const std::string& name) {
  if (got.dtype() == DType::f64)
    return compare(converted(got, DType::f32), contract, reference, zeros, name);
  Inquiry inquiry(got, contract, reference, {.zeros = zeros}, name);
  Judgement judgement = inquiry.judge();
  if (judgement.counts.elements != got.size())
    throw std::logic_error("a reference has the wrong size");
  if (judgement.verdict == Verdict::fail) return judgement;
  if (const auto reason =
          why_inconclusive(inquiry.first_pass(), judgement.counts, reference, name)) {
    judgement.verdict = Verdict::inconclusive;
    judgement.reason = *reason;
  }
  return judgement;
}

bool passes(const Tensor& got, const Contract& contract, const Reference& reference) {
  if (got.dtype() == DType::f64) return passes(converted(got, DType::f32), contract, reference);
  Inquiry inquiry(got, contract, reference, {.stops_early = true});
  const Judgement judgement = inquiry.judge();
  const Counts& counts = judgement.counts;
  return judgement.verdict == Verdict::pass &&
         (counts.unjudged == 0 || counts.unjudged < counts.elements) &&
         !inquiry.first_pass().zeros_would_pass();
}

Collected collect(std::int64_t size, const Contract& contract, const Reference& reference) {
  Collector collector(size, contract);
  reference(collector);
  return {std::move(collector.estimates), collector.exact_rule(), collector.addends()};
}

}  // namespace halfcheck
