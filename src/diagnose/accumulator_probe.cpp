#include "diagnose/accumulator_probe.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "diagnose/row_probe.hpp"
#include "inputs/sum_patterns.hpp"
#include "ops/input_builder.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

constexpr int f32_bits = 24;
constexpr int fewest_bits = 6;

using formula::Kind;
using formula::Node;
using formula::NodeId;
using formula::SumSite;

std::optional<SumSite> attended_values(const Anatomy& anatomy) {
  const auto found = std::ranges::find_if(anatomy.sums, [&](const SumSite& site) {
    return anatomy.graph[site.node].kind == Kind::attention && !site.has_one_sign;
  });
  return found == anatomy.sums.end() ? std::nullopt : std::optional(*found);
}

// A power of two of keys makes each of the equal weights exact. A flag that adds nodes is taken for
// a mask, and is cleared.
Case with_even_weights(Anatomy like, const std::string& keys) {
  const Op& op = *like.recipe.op;
  const auto count =
      static_cast<std::uint64_t>(std::max<std::int64_t>(like.recipe.integer(keys), 64));
  like = like.with(keys, static_cast<std::int64_t>(std::bit_ceil(count)));
  for (const Attribute& attribute : op.attributes) {
    if (attribute.kind != Attribute::Kind::flag || !like.recipe.flag(attribute.name)) continue;
    Anatomy cleared = like.with(attribute.name, false);
    if (cleared.is_known() && cleared.nodes.size() < like.nodes.size()) like = std::move(cleared);
  }
  const std::vector<std::string>& extents = op.output(like.output).shape;
  if (const std::string leading = extents.empty() ? "" : folded_name(extents.front());
      !leading.empty() && leading != keys)
    like.recipe.set(leading, std::int64_t{1});
  like.recipe.validate();
  return like.recipe;
}

// With all other inputs zero, the scores are equal, and attention is the mean of its values.
std::optional<Problem> even_attention(const Anatomy& like, Subject& subject) try {
  const std::optional<std::string> keys = like.length_dimension(*attended_values(like));
  if (!keys) return std::nullopt;
  const Anatomy even(subject.fit(with_even_weights(like, *keys)), like.output);
  const std::optional<SumSite> site = attended_values(even);
  if (!site) return std::nullopt;
  const formula::Graph& graph = even.graph;
  const NodeId values = graph[site->node].operands[1];
  const Node& source = graph[graph.behind_views(values)];
  if (source.kind != Kind::input) return std::nullopt;

  Problem problem{even.recipe, {}};
  Tensor& input = InputBuilder(problem, 0).tensor(source.name);
  const std::int64_t cols = graph[values].shape.back();
  for (std::int64_t row = 0; row * cols < graph[values].size(); ++row) {
    const std::int64_t key = row % site->length;
    const bool is_last = key == site->length - 1;
    if (key != 0 && !is_last && !std::has_single_bit(static_cast<std::uint64_t>(key))) continue;
    for (std::int64_t col = 0; col < cols; ++col) {
      std::int64_t index = row * cols + col;
      for (NodeId id = values; graph[id].kind == Kind::view; id = graph[id].operands.front())
        index = viewed_index(graph[id], index);
      input.set(index, key == 0 ? probe_first : is_last ? probe_last : probe_small);
    }
  }
  return problem;
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

// Whether the terms of a sum are multiplied or divided by this constant.
bool scales_terms(const Anatomy& anatomy, double factor) {
  const formula::Graph& graph = anatomy.graph;
  const auto is_factor = [&](NodeId id) {
    const Node& node = graph[graph.behind_views(id)];
    return node.kind == Kind::constant && node.value == factor;
  };
  return std::ranges::any_of(anatomy.sums, [&](const SumSite& site) {
    const std::vector<bool> feeds = graph.feeding(site.node);
    return std::ranges::any_of(anatomy.nodes, [&](NodeId id) {
      return feeds[id] && (graph[id].kind == Kind::multiply || graph[id].kind == Kind::divide) &&
             std::ranges::any_of(graph[id].operands, is_factor);
    });
  });
}

// The op's own pattern for the probe knows where the terms lie.
std::optional<Problem> probe_pattern(const Anatomy& like, std::uint64_t seed) {
  const auto can_cancel = [&](const SumSite& site) {
    return !site.has_one_sign && like.graph[site.node].kind != Kind::squared_deviations;
  };
  if (!has_pattern(*like.recipe.op, "probe") || std::ranges::none_of(like.sums, can_cancel))
    return std::nullopt;
  Case recipe = like.recipe;
  recipe.pattern = "probe";
  // A factor would use up bits of the accumulator. -1 still takes a kernel's path for one.
  for (const auto& [name, value] : like.recipe.values) {
    const double* real = std::get_if<double>(&value);
    if (real != nullptr && *real != 1 && scales_terms(like, *real)) recipe.set(name, -1.0);
  }
  return generate(recipe, seed);
}

// That of the input which holds the terms. It is the case's own, if that has them.
DType dtype_of_terms(const Problem& layout) {
  DType found = layout.dtype;
  if (std::ranges::all_of(layout.op->inputs, [](const Operand& input) {
        return std::holds_alternative<Role>(input.type);
      }))
    return found;
  for (const auto& [name, input] : layout.inputs) {
    if (!is_float(input.dtype()) || std::ranges::count(input.values(), probe_last) == 0) continue;
    found = input.dtype();
    if (found == layout.dtype) break;
  }
  return found;
}

std::optional<Accumulator> narrower(const std::optional<Accumulator>& a,
                                    const std::optional<Accumulator>& b) {
  return b && (!a || b->tells_more_than(*a)) ? b : a;
}

// Sparse cases come in every length and under every attribute. A spread of them is enough.
std::optional<Accumulator> measure_cancelling_sums(const std::vector<Case>& cases,
                                                   const Anatomy& like, Subject& subject,
                                                   std::uint64_t seed) {
  constexpr std::size_t most_probes = 6;
  const std::string_view pattern = like.has(Kind::attention) ? "normal" : "sparse";
  std::vector<const Case*> shapes;
  for (const Case& recipe : cases) {
    if (recipe.pattern == pattern) shapes.push_back(&recipe);
  }
  std::ranges::stable_sort(shapes, {}, [](const Case* recipe) { return recipe->byte_count(); });
  while (shapes.size() > 1 && shapes.back()->byte_count() > 1 << 17) shapes.pop_back();
  std::optional<Accumulator> narrowest;
  for (std::size_t left = shapes.size(); left > 0;
       left -= std::min(left, (shapes.size() + most_probes - 1) / most_probes)) {
    const SumProbe probe({*shapes[left - 1], like.output}, subject, seed);
    narrowest = narrower(narrowest, probe.accumulator());
  }
  return narrowest;
}

}  // namespace

bool has_pattern(const Op& op, std::string_view name) {
  return std::ranges::count(op.patterns, name, &Pattern::name) > 0;
}

std::string lost_end_evidence(const std::string& end, bool is_lost) {
  return "a probe shows that a sum's " + end +
         (is_lost ? " term never reaches its total" : " term is added twice");
}

std::optional<Tensor> output_of(Subject& subject, const Problem& problem, const std::string& output,
                                std::uint64_t seed) {
  try {
    Tensor out = subject.run(problem, seed)[output];
    if (out.type() == problem.output_type(output)) return out;
    return std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

SumProbe::SumProbe(const Anatomy& like, Subject& subject, std::uint64_t seed)
    : subject_(subject),
      seed_(seed),
      output_(like.output),
      is_attention_(like.has(Kind::attention)),
      has_other_sums_(like.sums.size() > 1),
      layout_(is_attention_ ? even_attention(like, subject) : probe_pattern(like, seed)),
      term_dtype_(layout_ ? dtype_of_terms(*layout_) : like.recipe.dtype) {
  if (layout_ && (!is_float(term_dtype_) || !is_float(layout_->output_type(output_).dtype)))
    layout_.reset();
}

Problem SumProbe::with_terms(const Terms& terms) const {
  Problem problem = *layout_;
  for (auto& [name, input] : problem.inputs) {
    if (input.dtype() != term_dtype_) continue;
    std::vector<double> values = input.values();
    for (double& x : values) {
      x = x == probe_first   ? terms.first
          : x == probe_small ? terms.small
          : x == probe_last  ? terms.last
                             : x;
    }
    input = Tensor(input.type(), values);
  }
  return problem;
}

SumProbe::Terms SumProbe::spanning(int bits) const {
  const double large = power_of_two(std::min(std::ilogb(format_of(term_dtype_).max()), 15));
  return {large, std::ldexp(large, 1 - bits), -large};
}

// The outputs that hold only what the small terms leave after the large ones cancel.
std::vector<std::int64_t> SumProbe::telling_elements(int bits) const {
  const Terms terms = spanning(bits);
  if (terms.small < format_of(term_dtype_).min_subnormal()) return {};
  const Problem problem = with_terms(terms);
  const FloatFormat& format = format_of(problem.output_type(output_).dtype);
  const std::vector<Estimate> with = estimates(problem, {}, output_);
  const std::vector<Estimate> without =
      estimates(with_terms({terms.first, 0, terms.last}), {}, output_);
  const std::vector<Estimate> uncancelled = estimates(with_terms({terms.first, 0, 0}), {}, output_);
  std::vector<std::int64_t> elements;
  for (std::size_t i = 0; i < with.size(); ++i) {
    const double size = std::abs(with[i].value);
    // A step after the sum may allow for underflow, and attention's bound is never 0.
    const bool cancels = without[i].value == 0 && (is_attention_ || without[i].error < 0x1p-100);
    if (cancels && uncancelled[i].value != 0 && size >= format.min_normal() &&
        size < format.max()) {
      elements.push_back(static_cast<std::int64_t>(i));
    }
  }
  return elements;
}

SumProbe::Outcome SumProbe::run(const Terms& terms,
                                const std::vector<std::int64_t>& elements) const {
  const Problem problem = with_terms(terms);
  const std::optional<Tensor> out = output_of(subject_, problem, output_, seed_);
  if (!out) return {};
  const std::vector<Estimate> expected = estimates(problem, {}, output_);
  const FloatFormat& format = format_of(out->dtype());
  Outcome outcome{.telling = std::ssize(elements)};
  for (const std::int64_t i : elements) {
    const double value = expected[i].value;
    // One lost small term is over 1/32 of them all, and more than any final rounding.
    const auto is_near = [&](double x) {
      return std::abs(out->at(i) - x) <= std::max(std::abs(x) / 32, format.ulp(x));
    };
    outcome.wrong += is_near(value) ? 0 : 1;
    outcome.zero += !is_near(value) && out->at(i) == 0 ? 1 : 0;
    outcome.doubled += !is_near(value) && is_near(2 * value) ? 1 : 0;
  }
  return outcome;
}

std::optional<Accumulator> SumProbe::accumulator() const {
  if (!layout_) return std::nullopt;
  // The widest span that the dtypes can show.
  int widest = f32_bits + 1;
  std::vector<std::int64_t> elements;
  for (const int bits : {f32_bits + 1, f32_bits, 18, 15, 12}) {
    if (elements = telling_elements(widest = bits); !elements.empty()) break;
  }
  if (elements.empty()) return std::nullopt;
  const auto holds = [&](int bits) {
    const Outcome outcome = run(spanning(bits), elements);
    return outcome.telling > 0 && outcome.wrong == 0;
  };
  if (holds(widest - 1)) {
    return holds(widest) ? Accumulator{widest, Accumulator::Kind::at_least}
                         : Accumulator{widest - 1, Accumulator::Kind::exactly};
  }
  // The usual fault is to keep the sum in the dtype itself.
  const int own = std::clamp(format_of(term_dtype_).fraction_bits + 1, fewest_bits, widest - 2);
  const bool holds_own = holds(own);
  if (holds_own && !holds(own + 1)) return Accumulator{own, Accumulator::Kind::exactly};
  int kept = holds_own ? own + 1 : fewest_bits;
  if (!holds_own && !holds(kept)) return std::nullopt;
  for (int lost = widest - 1; kept + 1 < lost;) {
    const int middle = (kept + lost) / 2;
    (holds(middle) ? kept : lost) = middle;
  }
  // Attention may merge its parts by weights that are not exact, which costs a sound sum some bits.
  const bool is_limit = is_attention_ && kept > formats::f16.fraction_bits + 4;
  return Accumulator{kept, is_limit ? Accumulator::Kind::at_least : Accumulator::Kind::exactly};
}

Probed SumProbe::run() const {
  using enum ProbedSums::State;
  if (!layout_) return {};
  if (const std::optional<Accumulator> width = accumulator()) {
    if (width->kind != Accumulator::Kind::exactly || width->bits >= f32_bits)
      return {{is_attention_ ? unseen : has_other_sums_ ? out_of_reach : sound}, width};
    return {{narrow, "a probe shows that it " + width->describe()}, width};
  }
  const std::vector<std::int64_t> elements = telling_elements(fewest_bits);
  if (elements.empty()) return {{out_of_reach}};
  if (const std::optional<std::string> evidence = lost_end(elements))
    return {{lose_terms, *evidence}};
  return {{broken, plain_sum_evidence}};
}

std::optional<std::string> SumProbe::lost_end(const std::vector<std::int64_t>& elements) const {
  const double large = spanning(1).first / 4;
  const Outcome first = run({large, 0, 0}, elements);
  const Outcome last = run({0, 0, large}, elements);
  // The other end must be right, or the kernel is simply broken.
  for (const auto& [end, outcome, other] :
       {std::tuple("first", first, last), std::tuple("last", last, first)}) {
    if (outcome.wrong == 0 || other.wrong > 0 || other.telling == 0) continue;
    if (outcome.zero == outcome.wrong || outcome.doubled == outcome.wrong)
      return lost_end_evidence(end, outcome.zero > 0);
  }
  return std::nullopt;
}

Probed probe_sums(const Anatomy& like, Subject& subject, std::uint64_t seed) {
  using enum ProbedSums::State;
  Probed cancelling = SumProbe(like, subject, seed).run();
  const ProbedSums::State state = cancelling.sums.state;
  if (!like.normaliser() || state == narrow || state == lose_terms) return cancelling;
  const Probed rows = probe_rows(like, subject, seed);
  return rows.sums.state == unprobed ? cancelling : rows;
}

std::optional<Accumulator> measure_accumulator(const std::vector<Case>& cases, Subject& subject,
                                               std::uint64_t seed) {
  if (cases.empty()) return std::nullopt;
  const auto plain = std::ranges::find(cases, "normal", &Case::pattern);
  const Case& recipe = plain != cases.end() ? *plain : cases.front();
  // Outputs mostly share their sums, so the first that shows a width is enough.
  for (const Operand* output : recipe.outputs()) {
    if (output->optional) continue;
    const Anatomy like(recipe, output->name);
    std::optional<Accumulator> found = measure_cancelling_sums(cases, like, subject, seed);
    if (plain != cases.end() && like.normaliser())
      found = narrower(found, measure_short_rows(like, subject, seed));
    if (found) return found;
  }
  return std::nullopt;
}

}  // namespace halfcheck
