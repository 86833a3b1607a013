#include "report/baseline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "report/read_report.hpp"
#include "report/wording.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// A histogram's bin is the number of bits lost beyond correct rounding.
struct BitsLost {
  explicit BitsLost(const Histogram& histogram) : count(static_cast<double>(histogram.total())) {
    for (int bin = 0; bin < Histogram::bins; ++bin) {
      const double share = static_cast<double>(histogram.counts.at(bin)) / std::max(count, 1.0);
      mean += bin * share;
      variance += bin * bin * share;
    }
    variance -= mean * mean;
  }

  double count;
  double mean = 0;
  double variance = 0;
};

// One output of one case, in the baseline and now.
struct Pair {
  OutputSummary before;
  OutputSummary now;
  CaseResult* result;

  // Equal outputs beside a tie may all tip over it, which loses nothing.
  double change() const {
    if (std::max(now.errors->max_ulp, before.errors->max_ulp) < 0.55) return 0;
    return BitsLost(now.histogram).mean - BitsLost(before.histogram).mean;
  }
};

bool has_same_bits(const OutputSummary& before, const OutputSummary& now) {
  return !before.hash.empty() && before.hash == now.hash;
}

bool has_same_output(const CaseResult& before, const CaseResult& now) {
  const std::string output = output_named_by(now.judgement);
  const std::optional<OutputSummary> earlier = before.summary_of(output);
  const std::optional<OutputSummary> later = now.summary_of(output);
  return earlier && later && has_same_bits(*earlier, *later);
}

void fail(CaseResult& result, Cause cause, std::string reason) {
  result.judgement.verdict = Verdict::fail;
  result.judgement.explain({cause});
  result.judgement.remarks.clear();
  result.judgement.reason = std::move(reason);
}

void fail_for_accuracy(const Pair& pair, const std::string& change) {
  Judgement& judgement = pair.result->judgement;
  const auto output = std::ranges::find(judgement.outputs, pair.now.name, &OutputSummary::name);
  const bool has_several = output != judgement.outputs.end();
  if (has_several) output->verdict = Verdict::fail;
  if (judgement.verdict == Verdict::fail) return;  // For an earlier output.
  fail(*pair.result, Cause::accuracy_loss,
       (has_several ? pair.now.name + ": " : "") + change +
           "; a replay shows these errors, and passes without the baseline");
  judgement.output = pair.now.name;
  judgement.errors = pair.now.errors;
  judgement.counts = pair.now.counts;
  judgement.histogram = pair.now.histogram;
}

// Each bin holds errors of up to 2^(bin - 1) ULP.
std::string describe_change(const Pair& pair) {
  return fmt::format("{:.2f} more bits lost on average than in the baseline; max ULP {}, from {}",
                     pair.change(), brief(pair.now.errors->max_ulp),
                     brief(pair.before.errors->max_ulp));
}

// What the baseline shows to be normal for a case.
struct Usual {
  double bits_lost = 0;
  double max_ulp = 0.5;

  void include(const OutputSummary& output) {
    bits_lost = std::max(bits_lost, BitsLost(output.histogram).mean);
    max_ulp = std::max(max_ulp, output.errors->max_ulp);
  }
};

// Another order of additions draws each element's error anew, so a mean must rise by six standard
// errors. Elements may also share one sum's error, which can move them all by two bits. That needs
// outputs as fine as the sum, so it is not allowed where the baseline was correctly rounded.
bool mean_has_risen(const Pair& pair, const Usual& usual) {
  const BitsLost before(pair.before.histogram);
  const BitsLost now(pair.now.histogram);
  if (before.count == 0 || now.count == 0 || pair.change() <= 0) return false;
  const double chance = std::sqrt((before.variance + now.variance + 4 / now.count) / now.count);
  return now.mean - usual.bits_lost > 6 * chance + std::min(2.0, 0.05 + 4 * usual.bits_lost);
}

// A loss in a small part of the input, such as one tail of a function. By chance, 16 elements of
// one run exceed every element of another once in 65,536 times, and these must do so by a factor
// of 8.
bool tail_has_grown(const Pair& pair, const Usual& usual) {
  const auto& counts = pair.now.histogram.counts;
  std::int64_t beyond = 0;
  for (int bin = Histogram::bin_of(8 * usual.max_ulp) + 1; bin < Histogram::bins; ++bin) {
    beyond += counts.at(bin);
  }
  return beyond >= 16;
}

// Noise makes a case better as often as worse, however its elements hang together. By Hoeffding's
// bound, it gives such a majority less than once in a million runs.
bool most_have_worsened(const std::vector<Pair>& pairs) {
  double worse = 0;
  double better = 0;
  for (const Pair& pair : pairs) {
    worse += pair.change() > 0.02 ? 1 : 0;
    better += pair.change() < -0.02 ? 1 : 0;
  }
  return worse > better && (worse - better) * (worse - better) > 2 * 13.9 * (worse + better);
}

void judge_accuracy(const OpResult& before, const OpResult& now, const std::vector<Pair>& pairs) {
  const std::string& output = pairs.front().now.name;
  // Reports do not give each output's type, and a named one may be f32 in a row of any dtype.
  const bool may_be_f32 = now.dtype == "f32" || output != "out";
  // Where the order of a sum shows in the output, any one case may have been exact by luck.
  const bool order_shows =
      may_be_f32 || !before.deterministic().value_or(true) || !now.deterministic().value_or(true);
  Usual of_any_case;
  for (const CaseResult& each : before.cases) {
    const std::optional<OutputSummary> earlier = each.summary_of(output);
    if (earlier && earlier->verdict == Verdict::pass && earlier->errors)
      of_any_case.include(*earlier);
  }
  std::vector<const Pair*> gross;
  std::vector<const Pair*> risen;
  for (const Pair& pair : pairs) {
    Usual usual = order_shows && pair.result->length > 0 ? of_any_case : Usual();
    usual.include(pair.before);
    const bool has_risen = mean_has_risen(pair, usual);
    const bool has_grown = tail_has_grown(pair, usual);
    if (has_grown || (has_risen && pair.change() > 1)) gross.push_back(&pair);
    if (has_grown || has_risen) risen.push_back(&pair);
  }
  // Among many cases, a few slight rises are the luck of ill-conditioned rows.
  const std::vector<const Pair*>& losses = 10 * risen.size() >= pairs.size() ? risen : gross;
  for (const Pair* pair : losses) fail_for_accuracy(*pair, describe_change(*pair));
  if (!losses.empty()) return;
  const Pair& worst = *std::ranges::max_element(pairs, {}, &Pair::change);
  // Probes follow the cases' shapes, so shards and added cases may find what was always there.
  const bool has_changed = std::ranges::any_of(
      pairs, [](const Pair& pair) { return !has_same_bits(pair.before, pair.now); });
  const bool has_narrowed = before.accumulator && now.accumulator && !now.position && has_changed &&
                            now.accumulator->kind != Accumulator::Kind::at_least &&
                            now.accumulator->bits + 2 < before.accumulator->bits;
  if (has_narrowed) {
    fail_for_accuracy(worst,
                      fmt::format("it {}, and in the baseline it {}", now.accumulator->describe(),
                                  before.accumulator->describe()));
  } else if (most_have_worsened(pairs)) {
    fail_for_accuracy(worst, "far more cases have worsened than improved, this one most: " +
                                 describe_change(worst));
  }
}

bool has_verdict(const CaseResult& result) {
  return result.judgement.verdict == Verdict::pass ||
         (result.judgement.verdict == Verdict::fail && result.judgement.cause != Cause::vanished);
}

using Ids = std::unordered_map<std::string_view, std::size_t>;

Ids index_by_id(const OpResult& row) {
  Ids ids;
  for (std::size_t i = 0; i < row.cases.size(); ++i) ids.emplace(row.cases[i].id, i);
  return ids;
}

RowName name_of(const OpResult& row) { return {row.op, row.dtype, row.subject}; }

// The first shard speaks for what no shard holds.
bool is_left_to_another(const Shard* shard, const OpResult& row, const std::string& id) {
  if (shard == nullptr) return false;
  const auto ids = shard->ids_elsewhere.find(name_of(row));
  return shard->index > 1 || (ids != shard->ids_elsewhere.end() && ids->second.contains(id));
}

// A diagnosis draws on the row's other cases. So where those differ, or one diagnosis fell short,
// the same wrong output may get another cause.
void confirm_known_failure(const CaseResult& before, CaseResult& now, bool has_other_cases) {
  Judgement& judgement = now.judgement;
  const Cause earlier_cause = before.judgement.cause;
  const bool may_be_renamed = has_other_cases || may_be_listed_as_unknown(earlier_cause) ||
                              may_be_listed_as_unknown(judgement.cause);
  const auto had_passed_in = [&](const OutputSummary& each) {
    const std::optional<OutputSummary> earlier = before.summary_of(each.name);
    return each.verdict == Verdict::fail && earlier && earlier->verdict == Verdict::pass;
  };
  // A known failure of one output must not hide a new failure of another.
  const auto newly_wrong = std::ranges::find_if(judgement.outputs, had_passed_in);
  const bool had_passed =
      before.judgement.verdict == Verdict::pass || newly_wrong != judgement.outputs.end();
  if (!had_passed &&
      (earlier_cause == judgement.cause || (may_be_renamed && has_same_output(before, now))))
    return;
  now.known_failure.clear();
  judgement.remarks.push_back(
      fmt::format("{} {} in the baseline, so it is no known failure",
                  newly_wrong != judgement.outputs.end() ? newly_wrong->name : "it",
                  had_passed ? "passed" : "failed as " + name_of(earlier_cause)));
}

using PairsByOutput = std::map<std::string, std::vector<Pair>>;

// For a case that passes now. An optional output that the subject has stopped giving is a loss.
void pair_outputs(const CaseResult& before, CaseResult& now, PairsByOutput& pairs) {
  std::vector<OutputSummary> outputs = before.judgement.outputs;
  if (outputs.empty()) outputs = {*before.summary_of("out")};
  for (const OutputSummary& earlier : outputs) {
    if (!earlier.errors || earlier.verdict == Verdict::inconclusive) continue;
    const std::optional<OutputSummary> later = now.summary_of(earlier.name);
    if (!later || later->verdict != Verdict::pass) {
      fail(now, Cause::vanished,
           fmt::format("the baseline judged the output {}, and this run does not", earlier.name));
      now.judgement.output = earlier.name;
      return;
    }
    if (later->errors) pairs[earlier.name].push_back({earlier, *later, &now});
  }
}

void judge_row(const OpResult& before, OpResult& now, const Shard* shard) {
  const Ids ids = index_by_id(now);
  PairsByOutput pairs;
  std::vector<CaseResult> vanished;
  for (const CaseResult& earlier : before.cases) {
    if (!has_verdict(earlier)) continue;
    const auto found = ids.find(earlier.id);
    if (found == ids.end()) {
      if (is_left_to_another(shard, before, earlier.id)) continue;
      fail(vanished.emplace_back(CaseResult{.id = earlier.id}), Cause::vanished,
           "the baseline judged this case, and this run does not have it");
      continue;
    }
    CaseResult& result = now.cases[found->second];
    const Judgement& judgement = result.judgement;
    if (judgement.verdict == Verdict::skip || judgement.verdict == Verdict::inconclusive) {
      fail(result, Cause::vanished,
           fmt::format("the baseline judged this case, and now it is {}: {}",
                       judgement.verdict == Verdict::skip ? "a skip" : "inconclusive",
                       judgement.reason));
    } else if (judgement.verdict == Verdict::pass) {
      pair_outputs(earlier, result, pairs);
    } else if (!result.known_failure.empty()) {
      confirm_known_failure(earlier, result, before.cases.size() != now.cases.size());
    }
  }
  for (const auto& of_one_output : pairs) judge_accuracy(before, now, of_one_output.second);
  std::ranges::move(vanished, std::back_inserter(now.cases));
}

// Of the unclaimed rows of its op, dtype and subject, the one that is most like it.
std::optional<std::size_t> counterpart(const OpResult& before, const std::vector<OpResult>& rows,
                                       const std::vector<bool>& claimed) {
  std::optional<std::size_t> best;
  const auto likeness = [&](std::size_t i) {
    return std::pair(rows[i].contract == before.contract, rows[i].seed == before.seed);
  };
  for (std::size_t i = 0; i < claimed.size(); ++i) {
    if (claimed[i] || name_of(rows[i]) != name_of(before)) continue;
    if (!best || likeness(i) > likeness(*best)) best = i;
  }
  return best;
}

}  // namespace

Baseline::Baseline(const std::filesystem::path& path)
    : name_(path.string()), earlier_(read_report(path)) {
  const auto refuse = [&](const std::string& why) {
    throw InputError(fmt::format("{} cannot be a baseline: {}", name_, why));
  };
  if (earlier_.is_incomplete) refuse("its run was cut short");
  if (earlier_.count(Verdict::pass) + earlier_.count(Verdict::fail) == 0)
    refuse("it judged nothing");
}

void Baseline::admit(const Report& planned) const {
  const auto part = [](const Report& report) {
    return report.shard ? std::pair(report.shard->index, report.shard->count)
                        : std::pair<std::int64_t, std::int64_t>(1, 1);
  };
  if (part(earlier_).second > 1 && part(earlier_) != part(planned))
    throw InputError(
        fmt::format("the baseline {} holds only one shard; merge them all first", name_));
  refuse_other_device(planned.backend);
  refuse_other_subject(planned);
}

void Baseline::refuse_other_device(const Backend& backend) const {
  const std::string& kind = earlier_.backend.kind;
  // A run with no device may gain one with a new check.
  if ((kind == "cuda" && backend.kind != "cuda") ||
      (kind == "emulator" && backend.kind == "cuda")) {
    throw InputError(fmt::format("the baseline {} ran on {}, and cannot gate a run {}", name_,
                                 kind == "cuda" ? "a GPU" : "the emulator", backend.describe()));
  }
  const std::vector<CommandRecord>& earlier = earlier_.backend.commands;
  for (const CommandRecord& now : backend.commands) {
    for (const CommandRecord& before : earlier) {
      const bool are_only = earlier.size() == 1 && backend.commands.size() == 1;
      if ((are_only || before.command == now.command) && now.differs_in_kind_of_device(before)) {
        throw InputError(fmt::format("the baseline {} ran on {}, and cannot gate a run on {}",
                                     name_, before.device, now.device));
      }
    }
  }
}

// A check may be added or dropped, but one subject may not take another's place.
void Baseline::refuse_other_subject(const Report& planned) const {
  using Subjects = std::set<std::string>;
  std::map<std::string, std::array<Subjects, 2>> before_and_now;  // By op and dtype, and for all.
  const auto add = [&](const RowName& row, std::size_t side) {
    const auto& [op, dtype, subject] = row;
    before_and_now[fmt::format(" for {} in {}", op, dtype)].at(side).insert(subject);
    before_and_now[""].at(side).insert(subject);
  };
  for (const OpResult& row : earlier_.results) add(name_of(row), 0);
  for (const OpResult& row : planned.results) add(name_of(row), 1);
  if (planned.shard) {
    for (const auto& entry : planned.shard->ids_elsewhere) add(entry.first, 1);
  }
  for (const auto& [where, subjects] : before_and_now) {
    const auto& [before, now] = subjects;
    if (std::ranges::includes(before, now) || std::ranges::includes(now, before)) continue;
    if (where.empty() && std::ranges::find_first_of(before, now) != before.end()) continue;
    throw InputError(fmt::format(
        "the baseline {} is of another subject{}: it checked {}, and this run checks {}", name_,
        where, join({before.begin(), before.end()}), join({now.begin(), now.end()})));
  }
}

void Baseline::judge(Report& report) const {
  try {
    admit(report);  // A command names its device only in its answers.
  } catch (const InputError& error) {
    report.obstacles.emplace(error.what(), Exit::bad_input);
    return;
  }
  report.baseline = name_;
  const Shard* shard = report.shard ? &*report.shard : nullptr;
  std::vector<bool> claimed(report.results.size());
  for (const OpResult& before : earlier_.results) {
    if (const std::optional<std::size_t> row = counterpart(before, report.results, claimed)) {
      claimed[*row] = true;
      judge_row(before, report.results[*row], shard);
      continue;
    }
    OpResult lost{before.op, before.dtype, before.subject, before.contract, before.seed};
    judge_row(before, lost, shard);
    if (!lost.cases.empty()) report.results.push_back(std::move(lost));
  }
}

}  // namespace halfcheck
