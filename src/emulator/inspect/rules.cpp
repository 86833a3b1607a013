#include <algorithm>
#include <cmath>

#include "emulator/inspect/tracer.hpp"

// How a float result's History follows from those of its sources.
namespace halfcheck::emulator {
namespace {

// A tree of 16 terms, which has lost about two bits.
constexpr std::uint32_t terms_of_long_chain = 16;
constexpr std::uint32_t roundings_of_long_chain = 4;

std::uint32_t past_roundings(const History& history) {
  return history.own.roundings - (history.stage == Stage::open ? 1 : 0);
}

History scaled(History history) {
  if (history.stage == Stage::rounded || history.stage == Stage::scaled) {
    history.stage = history.own.roundings != 0 ? Stage::scaled : Stage::rounded;
  } else {
    history.own = {};
    history.stage = Stage::rounded;
  }
  return history;
}

// A step does not say which of its terms it negates.
bool is_exact_sum(double result, double a, double b) {
  return std::fabs(result) == std::fabs(a + b) || std::fabs(result) == std::fabs(a - b);
}

void keep_first(Rounded& first, const Rounded& other) {
  if (other.spot != 0 && (first.spot == 0 || other.spot < first.spot)) first = other;
}

void continue_chain(History& history, const History& source) {
  history.own = source.own;
  history.stage = source.stage;
}

}  // namespace

void Tracer::include(History& history, const History& source) {
  if (source.worst.roundings > history.worst.roundings) history.worst = source.worst;
  if (history.unwritten == 0) history.unwritten = source.unwritten;
  keep_first(history.reused, source.reused);
  if (source.special == 0 || source.special_kind == Special::constant) return;
  if (history.special != 0 && history.special < source.special) return;
  history.special = source.special;
  history.special_kind = source.special_kind;
}

// An open sum has been rounded to a narrow type.
void Tracer::settle(History& history, Type type, bool is_inexact) {
  history.stage = Stage::rounded;
  Chain& chain = history.own;
  chain.type = type;
  chain.is_inexact |= is_inexact;
  // One rounding is what any kernel needs for its result.
  if (chain.roundings >= std::max(history.worst.roundings, 2U) && chain.terms > 2)
    history.worst = chain;
  if (chain.terms < terms_of_long_chain || chain.roundings < roundings_of_long_chain) return;
  const ptx::SourceLine& source = event_at(chain.spot).origin->source;
  Chain& longest = long_chains_[{source.file.data(), source.line}];
  if (chain.terms > longest.terms) longest = chain;
}

// A compare-and-swap also succeeds after other threads' additions that rounding has undone.
void Tracer::rebase(History& stored, const History& guess, const History& old) {
  if (old.own.roundings <= guess.own.roundings || stored.own.roundings < guess.own.roundings)
    return;
  const Chain added = stored.own;
  stored.own = old.own;
  stored.own.terms += added.terms - guess.own.terms;
  stored.own.roundings += added.roundings - guess.own.roundings;
  settle(stored, added.type, added.is_inexact);
}

void Tracer::add(Value a, Value b, double result, Type type, unsigned lane, History& sum) {
  if (a.history.stage == Stage::seed || b.history.stage == Stage::seed) {
    continue_chain(sum, a.history.stage == Stage::seed ? b.history : a.history);
    if (sum.own.spot == 0) sum.own.spot = spot(lane);  // It has started, even if it is still zero.
    return;
  }
  const bool is_narrow = is_narrow_float(type);
  for (History* each : {&a.history, &b.history}) {
    const bool is_wide_result =
        is_narrow && each->own.roundings == 1 && event_at(each->own.spot).origin->type == Type::f32;
    if (is_wide_result || (each->stage == Stage::scaled && !is_on_this_line(each->own.spot)))
      each->own = {};
  }
  if (past_roundings(b.history) > past_roundings(a.history)) std::swap(a, b);
  const bool adds_to_wide_sum = a.history.stage == Stage::open || b.history.stage == Stage::open;
  if (!is_narrow && (a.history.stage == Stage::wide || b.history.stage == Stage::wide ||
                     (adds_to_wide_sum && past_roundings(b.history) > 1))) {
    sum.stage = Stage::wide;
    return;
  }
  Chain& chain = sum.own = a.history.own;
  sum.stage = Stage::open;
  if (!is_narrow && a.history.stage == Stage::open) {
    // However much a wide sum holds, it is one term to whatever rounds it.
    if (chain.roundings == 1) chain = {spot(lane), 1, 1, 1};
    return;
  }
  // A zero from memory, such as a cleared output, is taken for a seed too.
  const bool starts_at_zero =
      (chain.spot | b.history.own.spot) == 0 && (a.number == 0 || b.number == 0);
  const std::uint64_t more = b.history.stage == Stage::rounded ? b.history.own.terms : 1;
  chain.terms = starts_at_zero ? std::max<std::uint64_t>(chain.terms, more)
                               : std::min<std::uint64_t>(chain.terms + more, UINT32_MAX);
  chain.is_inexact |= b.history.own.is_inexact;
  ++chain.roundings;
  // Boyer and Moore's majority vote.
  if (chain.votes == 0) chain.spot = spot(lane);
  chain.votes = is_on_this_line(chain.spot) ? std::min(chain.votes + 1, 0xFFFF) : chain.votes - 1;
  if (is_narrow) settle(sum, type, !is_exact_sum(result, a.number, b.number));
}

// An infinity arises from finite values, and a NaN from values that are not NaN. One that is an
// input or a constant, as a mask is, counts only if it comes through with nothing else to blame.
void Tracer::note_special(Operation operation, std::span<const Value> sources, double result,
                          unsigned lane, History& history) {
  bool all_finite = true;
  bool any_nan = false;
  History carried;
  History finite;
  Spot constant = 0;
  for (const Value& source : sources) {
    const bool is_finite = std::isfinite(source.number);
    all_finite &= is_finite;
    any_nan |= std::isnan(source.number);
    include(is_finite ? finite : carried, source.history);
    if (!is_finite && source.history.special != 0) constant = source.history.special;
  }
  const auto blame = [&](Spot where, Special kind) {
    history.special = where;
    history.special_kind = kind;
  };
  if (std::isfinite(result)) {
    if (operation == Operation::absorbing) blame(finite.special, finite.special_kind);
  } else if (carried.special != 0) {
    blame(carried.special, carried.special_kind);
  } else if (all_finite || (std::isnan(result) && !any_nan)) {
    blame(spot(lane), std::isnan(result) ? Special::nan : Special::infinity);
  } else {
    blame(constant, Special::constant);
  }
}

void Tracer::note_rounding(Operation operation, std::span<const Value> sources, double result,
                           Type to, unsigned lane, History& history) {
  const bool converts = operation == Operation::sum && sources.size() == 1;
  if (converts && result == sources[0].number) {
    history.narrowed = sources[0].history.narrowed;
    return;
  }
  for (const Value& source : sources) keep_first(history.reused, source.history.narrowed);
  if (!is_narrow_float(to) || !std::isfinite(result)) return;
  if (sources.size() > 1 && (operation == Operation::sum || operation == Operation::product)) {
    const bool multiplies = operation == Operation::product || sources.size() == 3;
    const double term = multiplies ? sources[0].number * sources[1].number : sources[0].number;
    const double other = operation == Operation::sum ? sources.back().number : 0;
    if (is_exact_sum(result, term, other)) return;
  }
  history.narrowed = {spot(lane), to};
}

History Tracer::derive(Operation operation, std::span<const Value> sources, double result, Type to,
                       Type from, unsigned lane) {
  History history;
  for (const Value& source : sources) include(history, source.history);
  if (operation == Operation::extremum) {
    const auto chosen = std::ranges::find(sources, result, &Value::number);
    if (chosen != sources.end()) {
      const Spot unwritten = history.unwritten;
      history = chosen->history;
      history.unwritten = unwritten;
      return history;
    }
  }
  note_special(operation, sources, result, lane, history);
  note_rounding(operation, sources, result, to, lane, history);

  // bf16 is added as a * 1 + b before sm_90.
  const auto product = [&] {
    const std::size_t longer = sources[1].history.own.roundings > sources[0].history.own.roundings;
    const History& factor = sources[longer].history;
    const bool is_kept = is_narrow_float(to) && std::fabs(sources[1 - longer].number) == 1 &&
                         (factor.own.roundings != 0 || std::fabs(sources[1].number) == 1);
    const bool is_square = sources[0].history.own.spot == sources[1].history.own.spot && !is_kept;
    return Value{sources[0].number * sources[1].number,
                 is_kept ? factor : scaled(is_square ? History{} : factor)};
  };
  if (operation == Operation::sum && sources.size() > 1) {
    add(sources.size() == 3 ? product() : sources[0], sources.back(), result, to, lane, history);
  } else if (operation == Operation::product && sources.size() == 2) {
    continue_chain(history, product().history);
  } else if (operation == Operation::quotient && sources.size() == 2) {
    continue_chain(history, scaled(sources[0].history));
  } else if (operation == Operation::sum) {  // A conversion, or a sum's flush or clamp.
    continue_chain(history, sources[0].history);
    if (is_narrow_float(to) && to != from) {
      if (history.stage == Stage::open) settle(history, to, result != sources[0].number);
      if (history.stage == Stage::wide) history.stage = Stage::rounded;
    }
  }
  return history;
}

}  // namespace halfcheck::emulator
