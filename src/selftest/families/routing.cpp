#include <numeric>

#include "selftest/families/families.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Slip : std::uint8_t {
  none,
  // In the weights.
  unshifted,
  max_starts_at_zero,
  renormalize_ignored,
  always_renormalized,
  // In the indices.
  last_expert_ignored,
  ties_repeated,  // A winner is struck out by its value, and then found again.
  struck_out_with_zero,
  sorted_by_expert,
  byte_indices,
};

struct Switches {
  Arithmetic math;
  bool ranks_logits = false;  // And not the probabilities.
  bool last_wins_ties = false;
  Slip slip = Slip::none;
  Narrow ranked = Narrow::none;
  Narrow weights = Narrow::none;
  Store index_store = Store::nearest;
};

Floats probabilities(FloatSpan x, const Machine& machine, Slip slip) {
  float top = slip == Slip::max_starts_at_zero ? 0 : -INFINITY;
  for (const float logit : x) top = std::max(top, logit);
  if (slip == Slip::unshifted) top = 0;
  Floats powers;
  for (const float logit : x) powers.push_back(machine.exp(logit - top));
  const float inverse = machine.divide(1, machine.sum(powers));
  for (float& power : powers) power *= inverse;
  return powers;
}

// One pass for each winner, which is then struck out.
std::vector<std::size_t> winners(Floats scores, std::int64_t k, const Switches& on) {
  std::vector<std::size_t> left(scores.size());
  std::iota(left.begin(), left.end(), 0);
  if (on.slip == Slip::last_expert_ignored && std::ssize(left) > k) left.pop_back();
  if (on.last_wins_ties) std::ranges::reverse(left);
  std::vector<std::size_t> found;
  while (std::ssize(found) < k) {
    auto best = left.begin();
    float top = scores[*best];
    for (auto next = best; next != left.end(); ++next) {
      if (scores[*next] > top) std::tie(best, top) = std::pair(next, scores[*next]);
    }
    const bool repeats =
        on.slip == Slip::ties_repeated && !found.empty() && scores[found.back()] == scores[*best];
    found.push_back(repeats ? found.back() : *best);
    if (on.slip == Slip::struck_out_with_zero) {
      scores[*best] = 0;
    } else {
      left.erase(best);
    }
  }
  if (on.slip == Slip::sorted_by_expert) std::ranges::sort(found);
  return found;
}

Tensors route(const Problem& problem, const Switches& on) {
  const Machine machine(on.math, problem);
  const std::int64_t experts = problem.integer("experts");
  const bool renormalizes = on.slip == Slip::always_renormalized ||
                            (problem.flag("renormalize") && on.slip != Slip::renormalize_ignored);
  const Floats x = machine.load("x");
  Floats out;
  Floats indices;
  for (std::size_t first = 0; first < x.size(); first += experts) {
    const FloatSpan logits(&x[first], experts);
    const Floats all = probabilities(logits, machine, on.slip);
    Floats scores = on.ranks_logits ? Floats(logits.begin(), logits.end()) : all;
    for (float& score : scores) score = machine.narrow(score, on.ranked);
    Floats weights;
    for (const std::size_t expert : winners(scores, problem.integer("k"), on)) {
      weights.push_back(machine.narrow(all[expert], on.weights));
      indices.push_back(static_cast<float>(on.slip == Slip::byte_indices ? expert % 256 : expert));
    }
    const float total = machine.sum(weights);
    for (const float weight : weights)
      out.push_back(renormalizes ? machine.divide(weight, total) : weight);
  }
  return {{"out", machine.store(out)},
          {"indices", Machine({.store = on.index_store}, problem).store("indices", indices)}};
}

}  // namespace

std::vector<OpVariants> routing_variants() {
  using enum Fault;
  const auto in = [](std::string output, std::string when = "") {
    return Traits{.when = std::move(when), .output = std::move(output)};
  };
  VariantList<Switches> list("topk_softmax", route);
  list.sound("ranks probabilities", {});
  list.sound("ranks logits, and the last wins ties",
             {.math = {.order = Order::tree}, .ranks_logits = true, .last_wins_ties = true});
  list.sound("fast intrinsics", {.math = {.order = Order::strided, .skew = Skew::mixed}});

  for (const char* when :
       {"", "renormalize", "offset", "index == 'i32'", "experts <= 32", "experts > 256",
        "experts != bit_ceil(experts)", "rows > 1024 && experts >= 64"}) {
    list.faulty("narrow weights", narrow_operand, {.weights = Narrow::half}, in("out", when));
    list.faulty("last expert ignored", tail, {.slip = Slip::last_expert_ignored},
                in("indices", when));
  }
  list.faulty("narrow accumulator", narrow_sum, {.math = {.accumulator = Narrow::half}}, in("out"));
  list.faulty("lost last term", tail, {.math = {.terms = Terms::last_lost}}, in("out"));
  list.faulty("skipped NaN", special_value, {.math = {.terms = Terms::nan_skipped}}, in("out"));
  list.faulty("no shift", overflow, {.slip = Slip::unshifted}, in("out"));
  list.faulty("maximum starts at zero", special_value, {.slip = Slip::max_starts_at_zero},
              in("out"));
  list.faulty("renormalize ignored", missing_case, {.slip = Slip::renormalize_ignored}, in("out"));
  list.faulty("always renormalized", missing_case, {.slip = Slip::always_renormalized}, in("out"));
  list.faulty("65,535 rows at most", index_limit,
              {.math = {.store = Store::rows_unwritten_past_65535}}, in("out"));

  list.faulty("ranks narrow probabilities", narrow_operand, {.ranked = Narrow::half},
              in("indices"));
  list.faulty("a tie's winner repeated", missing_case, {.slip = Slip::ties_repeated},
              in("indices"));
  list.faulty("probability struck out with zero", special_value,
              {.slip = Slip::struck_out_with_zero}, in("indices"));
  list.faulty("logit struck out with zero", special_value,
              {.ranks_logits = true, .slip = Slip::struck_out_with_zero}, in("indices"));
  list.faulty("sorted by expert", missing_case, {.slip = Slip::sorted_by_expert}, in("indices"));
  list.faulty("8-bit indices", index_limit, {.slip = Slip::byte_indices}, in("indices"));
  list.faulty("last index unwritten", tail, {.index_store = Store::last_column_unwritten},
              in("indices"));
  return {list.take()};
}

}  // namespace halfcheck
