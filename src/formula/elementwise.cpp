#include <algorithm>
#include <map>
#include <utility>

#include "bounds/functions.hpp"
#include "formula/nodes.hpp"
#include "formula/reordering.hpp"
#include "formula/steps.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

using Operands = std::array<EstimateSpan, 3>;

template <class Rule>
HALFCHECK_VECTORISED void each(const Operands in, std::int64_t count, const EstimateSpan out,
                               Rule rule) {
  const auto compute = [&](std::int64_t i) { out.set(i, rule(in[0][i], in[1][i], in[2][i])); };
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) compute(i);
}

// Applies a rule that is right for ordinary values, and says whether they all were. The compiler
// drops much of it where it knows an operand to be exact.
template <bool IsFirstExact, bool IsSecondExact, class Rule>
HALFCHECK_VECTORISED bool try_ordinary(const Operands in, std::int64_t count,
                                       const EstimateSpan out, Rule rule) {
  const auto compute = [&](std::int64_t i) {
    const Estimate a = IsFirstExact ? exact(in[0].value[i]) : in[0][i];
    const Estimate b = IsSecondExact ? exact(in[1].value[i]) : in[1][i];
    const Estimate result = rule(a, b);
    out.set(i, result);
    return result.largest() + (IsFirstExact ? std::abs(a.value) : a.largest()) +
           (IsSecondExact ? std::abs(b.value) : b.largest());
  };
  double total = 0;
#pragma omp simd reduction(+ : total)
  for (std::int64_t i = 0; i < count; ++i) total += compute(i);
  return total < 0x1p126;
}

// Returns whether all values were ordinary.
template <class Ordinary, class General>
bool each_pair(const Operands& in, std::array<bool, 2> is_exact, std::int64_t count,
               EstimateSpan out, Ordinary ordinary, General general) {
  const auto attempt =
      is_exact[0]
          ? (is_exact[1] ? try_ordinary<true, true, Ordinary> : try_ordinary<true, false, Ordinary>)
          : (is_exact[1] ? try_ordinary<false, true, Ordinary>
                         : try_ordinary<false, false, Ordinary>);
  using X = const Estimate&;
  if (attempt(in, count, out, ordinary)) return true;
  // NaN stays NaN, even beside an operand that may be anything. But where the formula makes one, as
  // from inf - inf or 0 / 0, it is undefined, and a kernel may as well give the limit.
  const auto is_nan = [](X x) { return std::isnan(x.value) ? one_if(x.error == 0) : 0; };
  each(in, count, out, [=](X a, X b, X) {
    const Estimate result = general(a, b);
    return selected(is_nan(a) + is_nan(b) > 0, exact(NAN),
                    unless_excused(result, one_if(std::isnan(result.value))));
  });
  return false;
}

// For rules that call the maths library, which would gain nothing from three copies.
template <class Rule>
void one_by_one(const Operands& in, std::int64_t count, EstimateSpan out, Rule rule) {
  for (std::int64_t i = 0; i < count; ++i) out.set(i, rule(in[0][i], in[1][i]));
}

double larger(double a, double b) { return a < b ? b : a; }

// The smaller operand counts only as far as its error reaches past the larger one. The larger one's
// error is cut off where it reaches below the other, and that is a bias, which it may keep.
Estimate maximum(const Estimate& a, const Estimate& b) {
  const double excess = a.value - b.value;
  const Estimate winner = selected(a.value < b.value, b, a);
  const Estimate loser = selected(a.value < b.value, a, b);
  const double gap = a.value == b.value ? 0 : std::abs(excess);
  const double error = larger(winner.error, loser.error - gap);
  const double has_nan = one_if(std::isnan(a.value)) + one_if(std::isnan(b.value));
  const Estimate either = {winner.value, error, error};
  const Estimate plain = selected(gap >= a.error + b.error, winner, either);
  return unless_excused(selected(has_nan > 0, exact(NAN), plain),
                        one_if(a.error + b.error == infinity));
}

// A condition with an error may be either.
Estimate chosen(const Estimate& condition, const Estimate& a, const Estimate& b) {
  const Estimate taken = selected(condition.value != 0, a, b);
  const Estimate other = selected(condition.value != 0, b, a);
  const double gap = a.value == b.value ? 0 : std::abs(a.value - b.value);
  const double reach = gap < infinity ? larger(taken.error, gap + other.error) : infinity;
  return selected(condition.error > 0, {taken.value, reach, reach}, taken);
}

Estimate both(const Estimate& a, const Estimate& b) {
  const double may_hold = (a.value + one_if(a.error > 0)) * (b.value + one_if(b.error > 0));
  const double error = may_hold > 0 ? larger(a.error, b.error) : 0;
  return {a.value * b.value, error, error};
}

Estimate opposite(const Estimate& x) { return {1 - x.value, x.error, x.drift}; }

// The rounding may be made or not, so the error grows to the farthest value that it can give. Where
// it overflows, the formula has, and a more accurate kernel has not.
template <Casts Mode>
Estimate cast(const Estimate& x, const FloatFormat& format) {
  const auto rounded = [&](double value) { return nearest_in(format, value); };
  const auto grown = [&](double error) {
    const double moved =
        larger(x.value - rounded(x.value - error), rounded(x.value + error) - x.value);
    return larger(error, moved);
  };
  const double size = std::abs(x.value);
  const double error = grown(x.error);
  Estimate result = {x.value, error, grown(shared_by_row(x).drift)};
  if (Mode == Casts::as_noise) {
    const double half_ulp = format.ulp(size + x.error) / 2;
    result = {x.value, error, x.drift, x.noise + (error < half_ulp ? error : half_ulp)};
  }
  if (Mode == Casts::made) result.value = rounded(x.value);
  const double reach = size < infinity ? size + x.error : x.error;
  return unless_excused(selected(size < infinity, result, x),
                        one_if(reach >= format.max() + format.ulp(format.max()) / 2));
}

// A weight that is rounded before it is normalised errs by up to half an ulp at any significand,
// and so may the sum that it is divided by.
Estimate rounded_weight(const Estimate& x, const FloatFormat& format) {
  const double size = x.largest();
  const double lost = size < format.min_subnormal() / 2 ? size : format.min_subnormal() / 2;
  return widened(x, size < infinity ? size * format.epsilon() + lost : 0);
}

// Integer arithmetic has no rounding, but its operands may be steps with two answers.
Estimate whole_product(const Estimate& a, const Estimate& b) {
  const double error = a.largest() * b.largest() - std::abs(a.value * b.value);
  return unless_excused({a.value * b.value, error, error}, one_if(a.error + b.error == infinity));
}

Estimate checked_index(const Estimate& index, double extent) {
  const double wrapped = index.value < 0 ? index.value + extent : index.value;
  return wrapped >= 0 && wrapped < extent && index.error == 0 ? exact(wrapped) : unjudged(NAN);
}

Estimate maybe_flushed(const Estimate& x) {
  return widened(
      x, x.smallest() < formats::f32.min_normal() ? larger(std::abs(x.value) - x.error, 0) : 0);
}

// The elementwise nodes behind one, which share its shape. Each batch passes through all of them
// while it is in cache.
class FusedStream : public Stream {
 public:
  // With `tabulated`, it runs over that table's keys in place of the input's elements.
  FusedStream(Engine& engine, NodeId root, Reading& reading, const Lookup* tabulated = nullptr)
      : engine_(engine), contract_(engine.contract()), graph_(engine.graph()), reading_(reading) {
    std::map<NodeId, Member, std::greater<>> found;
    found[root];
    for (auto& [id, member] : found) {
      member.id = id;
      if (tabulated != nullptr && id == tabulated->key) {
        member.source = tabulated->keys();
      } else if (id != root && (tabulated != nullptr ? !is_elementwise(graph_[id].kind)
                                                     : !engine.is_fused(id, reading))) {
        member.source = engine.open(id, reading);
        member.is_uniform = graph_[graph_.behind_views(id)].size() == 1;
      } else {
        if (tabulated == nullptr) member.lookup = engine.lookup(id);
        if (member.lookup != nullptr) member.table = &engine.table(id);
        member.is_only_stored = engine.is_only_stored(id, reading);
        for (const NodeId each : operands_of(member)) found[each];
      }
    }
    batches_ = std::make_unique_for_overwrite<Batches>(found.size() - 1);
    std::map<NodeId, std::size_t> places;
    for (auto next = found.end(); next != found.begin();) {
      Member& made = members_.emplace_back(std::move((--next)->second));
      if (made.id != root) made.result = batches_[places.size()].span();
      places[made.id] = members_.size() - 1;
      if (made.source && engine.is_exact(made.id)) clear_errors(made.result, Batch::capacity);
      if (made.source) continue;
      const std::vector<NodeId> operands = operands_of(made);
      for (std::size_t i = 0; i < made.operands.size(); ++i)
        made.operands[i] = members_[places[operands[std::min(i, operands.size() - 1)]]].result;
      if (made.lookup == nullptr && chain_of(graph_[made.id])) join_chain(made, places);
    }
  }

  void read(Run run, EstimateSpan out) override {
    members_.back().result = out;
    for (Member& member : members_) {
      if (!member.source) {
        compute(member, run.count);
      } else if (run.count > member.filled) {
        engine_.is_exact(member.id) ? member.source->read_values(run, member.result)
                                    : member.source->read(run, member.result);
        if (member.is_uniform && reading_.steps.empty()) member.filled = run.count;
      }
    }
  }

 private:
  struct Member {
    NodeId id = 0;
    StreamPointer source;
    bool is_uniform = false;  // A broadcast scalar, which is read only once.
    std::int64_t filled = 0;
    bool is_only_stored = false;
    const Lookup* lookup = nullptr;
    const Field* table = nullptr;
    Operands operands{};  // The last one fills the places left.
    EstimateSpan result{};
    std::vector<EstimateSpan> chain;  // The operands of the adds, or the multiplies, that end here.
  };

  std::vector<NodeId> operands_of(const Member& member) const {
    return member.lookup != nullptr ? std::vector{member.lookup->key} : graph_[member.id].operands;
  }

  static std::optional<Kind> chain_of(const Node& node) {
    const Kind kind = node.kind == Kind::subtract ? Kind::add : node.kind;
    const bool is_associative =
        node.domain == Domain::real && (kind == Kind::add || kind == Kind::multiply);
    return is_associative ? std::optional(kind) : std::nullopt;
  }

  void join_chain(Member& end, std::map<NodeId, std::size_t>& places) {
    for (const NodeId id : graph_[end.id].operands) {
      Member& operand = members_[places[id]];
      if (operand.chain.empty() || chain_of(graph_[id]) != chain_of(graph_[end.id])) {
        end.chain.push_back(operand.result);
      } else {
        std::ranges::copy(std::exchange(operand.chain, {}), std::back_inserter(end.chain));
      }
    }
  }

  void compute(const Member& member, std::int64_t count) {
    const Node& node = graph_[member.id];
    const Operands& in = member.operands;
    if (member.lookup != nullptr)
      return member.lookup->read(*member.table, in[0].value, count, member.result);
    if (member.is_only_stored) return leave_to_judge(node, reading_, in[0], count, member.result);
    if (is_step(node.kind))
      return take_step(node, member.id, reading_, in[0], in[1], count, member.result);
    if (!move_or_choose(node, in, count, member.result)) calculate(node, in, count, member.result);
    if (member.chain.size() < 3) return;
    const auto allow =
        node.kind == Kind::multiply ? allow_products_in_any_order : allow_adds_in_any_order;
    allow(member.chain, count, member.result);
  }

  // The kinds that never round.
  static bool move_or_choose(const Node& node, const Operands& in, std::int64_t count,
                             EstimateSpan out) {
    const auto apply = [&](auto rule) {
      each(in, count, out, rule);
      return true;
    };
    using X = const Estimate&;
    switch (node.kind) {
      case Kind::negate: return apply([](X x, X, X) { return -x; });
      case Kind::abs:
        return apply(
            [](X x, X, X) { return Estimate{std::abs(x.value), x.error, x.drift, x.noise}; });
      case Kind::maximum: return apply([](X a, X b, X) { return maximum(a, b); });
      case Kind::minimum: return apply([](X a, X b, X) { return -maximum(-a, -b); });
      case Kind::where: return apply([](X c, X a, X b) { return chosen(c, a, b); });
      case Kind::logical_and: return apply([](X a, X b, X) { return both(a, b); });
      case Kind::logical_or:
        return apply([](X a, X b, X) { return opposite(both(opposite(a), opposite(b))); });
      case Kind::logical_not: return apply([](X x, X, X) { return opposite(x); });
      case Kind::is_nan:
        return apply([](X x, X, X) {
          return unless_excused(exact(one_if(std::isnan(x.value))), one_if(x.error == infinity));
        });
      case Kind::checked_index:
        one_by_one(in, count, out, [&](X x, X) { return checked_index(x, node.value); });
        return true;
      default: break;
    }
    if (node.domain == Domain::real) return false;
    if (node.kind == Kind::multiply) return apply([](X a, X b, X) { return whole_product(a, b); });
    return apply([sign = node.kind == Kind::add ? 1.0 : -1.0](X a, X b, X) {
      return Estimate{a.value + sign * b.value, a.error + b.error};
    });
  }

  void calculate(const Node& node, const Operands& in, std::int64_t count, EstimateSpan out) const {
    using X = const Estimate&;
    const std::array is_exact = {engine_.is_exact(node.operands.front()),
                                 engine_.is_exact(node.operands.back())};
    const auto apply = [&](auto ordinary, auto general) {
      return each_pair(in, is_exact, count, out, ordinary, general);
    };
    switch (node.kind) {
      case Kind::add: apply([](X a, X b) { return ordinary_sum(a, b); }, std::plus()); break;
      case Kind::subtract: apply([](X a, X b) { return ordinary_sum(a, -b); }, std::minus()); break;
      case Kind::multiply:
        if (!apply([](X a, X b) { return ordinary_product(a, b); }, std::multiplies()))
          excuse_open_specials(graph_, node, in, count, out);
        break;
      case Kind::divide:
        apply([](X a, X b) { return ordinary_quotient(a, b); }, std::divides());
        break;
      case Kind::power: one_by_one(in, count, out, [](X a, X b) { return pow(a, b); }); break;
      case Kind::may_round: round(node, in, count, out); break;
      default: node.function->estimate_all(in[0], count, contract_, out);
    }
    if (contract_.flush_to_zero)
      each({out, out, out}, count, out, [](X x, X, X) { return maybe_flushed(x); });
  }

  void round(const Node& node, const Operands& in, std::int64_t count, EstimateSpan out) const {
    using X = const Estimate&;
    const FloatFormat format = format_of(node.dtype);
    if (node.value != 0)
      return each(in, count, out, [format](X x, X, X) { return rounded_weight(x, format); });
    if (reading_.casts == Casts::as_drift)
      return each(in, count, out, [format](X x, X, X) { return cast<Casts::as_drift>(x, format); });
    if (reading_.casts == Casts::as_noise)
      return each(in, count, out, [format](X x, X, X) { return cast<Casts::as_noise>(x, format); });
    each(in, count, out, [format](X x, X, X) { return cast<Casts::made>(x, format); });
  }

  const Engine& engine_;
  const Contract& contract_;
  const Graph& graph_;
  Reading& reading_;
  using Batches = Batch[];  // NOLINT(modernize-avoid-c-arrays): a vector would clear them.
  std::unique_ptr<Batches> batches_;
  std::vector<Member> members_;
};

}  // namespace

StreamPointer open_elementwise(Engine& engine, NodeId id, Reading& reading) {
  return std::make_unique<FusedStream>(engine, id, reading);
}

Field tabulate(Engine& engine, NodeId id, const Lookup& lookup) {
  return collect_field(lookup.size(), engine.contract(), [&](Expectation& expect) {
    expect.ranges(lookup.size(), 1, 0, [&](std::int64_t first, std::int64_t end, Results& results) {
      Reading reading;
      FusedStream stream(engine, id, reading, &lookup);
      results.push_pieces(end - first, [&](std::int64_t done, int count, EstimateSpan out) {
        stream.read({first + done, count}, out);
      });
    });
  });
}

}  // namespace halfcheck::formula
