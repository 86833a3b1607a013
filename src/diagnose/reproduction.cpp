#include "diagnose/reproduction.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/text.hpp"

namespace halfcheck {
namespace {

using namespace formula;
using Sites = std::vector<SumSite>;

// A simulation recurses through the nodes.
constexpr std::size_t max_nodes_simulated = 512;

// The sums that one faulty loop or helper may make: all that have one length, those of them whose
// terms have one sign, the rest of them, and each alone.
std::vector<Sites> likely_groups(const Sites& sums) {
  std::vector<Sites> groups;
  const auto add = [&](auto is_member) {
    for (const SumSite& like : sums) {
      Sites group;
      for (const SumSite& site : sums) {
        if (site.length == like.length && is_member(site, like)) group.push_back(site);
      }
      if (like.length > 0 && std::ranges::count(groups, group) == 0) groups.push_back(group);
    }
  };
  add([](const SumSite&, const SumSite&) { return true; });
  add([](const SumSite& a, const SumSite& b) { return a.has_one_sign == b.has_one_sign; });
  add(std::equal_to());
  return groups;
}

std::set<std::int64_t> likely_tails(std::int64_t length) {
  std::set<std::int64_t> tails;
  for (const std::int64_t reach : {65535, 65536}) {  // Of a 16-bit index.
    if (length > reach) tails.insert(length - reach);
  }
  for (std::int64_t step = 1; step < length && step <= 1024; step *= 2) {
    tails.insert(length % step != 0 ? length % step : step);
  }
  return tails;
}

std::vector<DType> likely_narrow_types(DType dtype) {
  return size_of(dtype) == 2 ? std::vector{dtype} : std::vector{DType::f16, DType::bf16};
}

std::vector<Accumulation> likely_accumulations(const FloatFormat& format, std::size_t length) {
  std::vector<Accumulation> all;
  for (const bool rounds_terms : {true, false}) {
    for (const std::size_t block : {1, 16, 8, 32, 64, 128}) {
      if (block < length) all.push_back({format, 1, block, rounds_terms});
    }
  }
  for (std::size_t lanes = 2; lanes <= std::min<std::size_t>(length, 1024); lanes *= 2) {
    for (const int choice : {0, 1, 2, 3})
      all.push_back({format, lanes, 1, choice % 2 == 0, choice >= 2});
  }
  return all;
}

std::vector<std::pair<MovedEps, std::string>> likely_moves(const GuardedRoot& root,
                                                           const Sites& sums) {
  const double eps = root.eps;
  std::vector<std::pair<MovedEps, std::string>> moves;
  moves.emplace_back(MovedEps{root}, "eps is left out");
  if (!root.is_eps_inside) {
    moves.emplace_back(MovedEps{.root = root, .inside = eps},
                       "eps is added before the square root");
    return moves;
  }
  moves.emplace_back(MovedEps{.root = root, .outside = eps}, "eps is added after the square root");
  moves.emplace_back(MovedEps{.root = root, .floor = eps},
                     "eps is a lower limit, and is not added");
  if (const auto site = std::ranges::find(sums, true, &SumSite::has_one_sign); site != sums.end()) {
    moves.emplace_back(MovedEps{.root = root, .inside = eps / static_cast<double>(site->length)},
                       "eps is added to the sum, before that is divided");
  }
  for (const double usual : {1e-5, 1e-6, 1e-8, 1e-12}) {
    if (usual != eps)
      moves.emplace_back(MovedEps{.root = root, .inside = usual},
                         fmt::format("eps is {:g}", usual));
  }
  return moves;
}

// Of several faults that fit, the one that leaves the least error. Faults that are too alike to
// tell apart differ only by noise, and then the first is kept.
struct BestFit {
  std::optional<std::string> evidence;
  double least = infinity;

  void offer(std::optional<double> remaining, std::string words) {
    if (!remaining || !(2 * *remaining < least)) return;
    least = *remaining;
    evidence = std::move(words);
  }
};

}  // namespace

Reproduction::Reproduction(const Problem& problem, const std::string& output, const Tensor& out,
                           const Contract& contract)
    : problem_(problem),
      contract_(contract),
      format_(format_of(out.dtype())),
      anatomy_(problem, output) {
  const std::vector<double> gots = out.values();
  samples_.reserve(gots.size());
  for (const Estimate& expected : estimates(problem, contract, output))
    samples_.push_back({expected, gots[samples_.size()]});
}

const Fit* Reproduction::fit() const {
  if (!anatomy_.is_known() || anatomy_.nodes.size() > max_nodes_simulated || samples_.empty())
    return nullptr;
  return fit_ ? &*fit_ : &fit_.emplace(anatomy_, problem_.inputs, samples_, format_);
}

std::optional<std::string> Reproduction::lost_tail() const {
  if (!anatomy_.adds_terms() || fit() == nullptr) return std::nullopt;
  for (const Sites& group : likely_groups(anatomy_.sums)) {
    const std::int64_t length = group.front().length;
    std::set<std::int64_t> tails = likely_tails(length);
    // A sum that is shorter than one step may be lost whole. Any other fault can give zeros too, so
    // that is telling only where the sum is a divisor or under a logarithm.
    if (length < 32 && anatomy_.normaliser() && fit()->worst().got != 0) tails.insert(length);
    for (const std::int64_t lost : tails) {
      if (!fit()->within_bounds(LostTerms{group, lost})) continue;
      const std::optional<std::string> name = anatomy_.length_dimension(group.front());
      return fmt::format("it is right if sums leave out the last {} of {}", grouped(lost),
                         name && problem_.integer(*name) == length
                             ? fmt::format("{}={}", *name, length)
                             : counted(length, "term"));
    }
  }
  return std::nullopt;
}

std::optional<std::string> Reproduction::narrow_sums() const {
  if (!anatomy_.adds_terms() || fit() == nullptr) return std::nullopt;
  for (const Sites& group : likely_groups(anatomy_.sums)) {
    for (const DType narrow : likely_narrow_types(problem_.dtype)) {
      for (const Accumulation& way :
           likely_accumulations(format_of(narrow), group.front().length)) {
        if (!fit()->same_errors(NarrowSums{group, way})) continue;
        return fmt::format("sums kept in {} {} make the same errors", name_of(narrow),
                           way.block > 1
                               ? fmt::format("after each {} terms", way.block)
                               : "by " + counted(static_cast<std::int64_t>(way.lanes), "thread"));
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> Reproduction::overflowing_sums() const {
  if (!anatomy_.normaliser() || fit() == nullptr) return std::nullopt;
  for (const Sites& group : likely_groups(anatomy_.sums)) {
    if (fit()->within_bounds(OverflowingSums{group, formats::f16}))
      return "it is right if sums past f16's range are infinite";
  }
  return std::nullopt;
}

std::optional<std::string> Reproduction::no_maximum() const {
  if (!anatomy_.is_known() || !reach_of(NoMaximum{}, anatomy_.graph)[anatomy_.result] ||
      fit() == nullptr || !fit()->within_bounds(NoMaximum{}))
    return std::nullopt;
  return "it is right if no maximum is subtracted before the exponentials";
}

std::optional<std::string> Reproduction::narrow_operands() const {
  std::vector<NodeId> inputs;
  std::ranges::copy_if(anatomy_.nodes, std::back_inserter(inputs), [&](NodeId id) {
    return anatomy_.graph[id].kind == Kind::input && anatomy_.graph[id].dtype == problem_.dtype;
  });
  if (inputs.empty() || !is_float(problem_.dtype)) return std::nullopt;
  for (const auto& [name, narrow] : {std::pair("tf32", formats::tf32), {"bf16", formats::bf16}}) {
    if (narrow.fraction_bits >= format_of(problem_.dtype).fraction_bits) continue;
    for (const Rounding rounding :
         {Rounding::nearest_even, Rounding::nearest_away, Rounding::toward_zero}) {
      if (fit() != nullptr && fit()->within_bounds(RoundedNodes{inputs, narrow, rounding}))
        return fmt::format("it is right for inputs that are first rounded to {}", name);
    }
  }
  return std::nullopt;
}

std::optional<std::string> Reproduction::rounded_step() const {
  const Graph& graph = anatomy_.graph;
  std::vector<NodeId> steps;
  std::ranges::copy_if(anatomy_.nodes, std::back_inserter(steps),
                       [&](NodeId id) { return makes_new_bits(graph[id]); });
  if (steps.empty() || fit() == nullptr) return std::nullopt;
  // Of steps that differ by an exact factor, the one that has a name.
  std::ranges::stable_partition(steps, [&](NodeId id) {
    return std::ranges::any_of(
        graph.lines, [&](const NamedNode& line) { return graph.behind_views(line.node) == id; });
  });
  BestFit best;
  for (const DType narrow : likely_narrow_types(problem_.dtype)) {
    const auto try_rounding = [&](const std::vector<NodeId>& nodes, const std::string& what) {
      best.offer(fit()->same_errors(RoundedNodes{nodes, format_of(narrow)}),
                 fmt::format("rounding {} to {} makes the same errors", what, name_of(narrow)));
    };
    for (const NodeId step : steps) try_rounding({step}, anatomy_.name_of_step(step));
    if (steps.size() > 1) try_rounding(steps, "every step");
  }
  return best.evidence;
}

std::optional<std::string> Reproduction::misplaced_eps() const {
  if (!anatomy_.is_known()) return std::nullopt;
  BestFit best;
  for (const GuardedRoot& root : guarded_roots_behind(anatomy_.graph, anatomy_.result)) {
    if (fit() == nullptr) break;
    for (const auto& [move, words] : likely_moves(root, anatomy_.sums))
      best.offer(fit()->within_bounds(move), "it is right if " + words);
  }
  return best.evidence;
}

std::optional<std::string> Reproduction::one_pass_variance() const {
  if (!anatomy_.has(Kind::squared_deviations) || fit() == nullptr) return std::nullopt;
  for (std::size_t lanes = 1; lanes <= 1024; lanes *= 2) {
    if (fit()->same_errors(OnePassVariance{lanes}))
      return "a variance taken as E[x^2] - E[x]^2 in f32 makes the same errors";
  }
  return std::nullopt;
}

// One thread's long sum errs the most.
bool Reproduction::errors_fit_one_pass_variance() const {
  return anatomy_.has(Kind::squared_deviations) && fit() != nullptr &&
         fit()->errors_as_large(OnePassVariance{1});
}

std::optional<DType> Reproduction::accumulator_that_fits() const {
  for (const DType narrow : likely_narrow_types(problem_.dtype)) {
    Contract hypothesis = contract_;
    hypothesis.accumulator = narrow;
    hypothesis.errors_are_random = true;
    const ElementRule rule(format(), hypothesis, std::nullopt);
    const auto fits = [&](const Estimate& expected, const Sample& sample) {
      return !rule.judges(expected) || rule.accepts(expected, sample.got);
    };
    if (std::ranges::equal(estimates(problem_, hypothesis, anatomy_.output), samples_, fits))
      return narrow;
  }
  return std::nullopt;
}

}  // namespace halfcheck
