#include "diagnose/accumulator_probe.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "diagnose/row_model.hpp"
#include "diagnose/row_probe.hpp"
#include "inputs/sum_patterns.hpp"
#include "ops/input_builder.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

constexpr int f32_bits = 24;
constexpr int fewest_bits = 6;

bool has_pattern(const Op& op, std::string_view name) {
  return std::ranges::count(op.patterns, name, &Pattern::name) > 0;
}

bool is_attention(const Op& op) { return op.name == "attention"; }

// With equal scores, attention is the mean of v. A power of two of keys makes each weight exact.
std::optional<Problem> even_attention(Case recipe, Subject& subject, std::uint64_t seed) try {
  const auto keys =
      static_cast<std::uint64_t>(std::max<std::int64_t>(recipe.integer("kv_len"), 64));
  recipe.apply(fmt::format("batch=1,kv_len={},is_causal=false", std::bit_ceil(keys)));
  Problem problem{subject.fit(recipe), {}};
  const std::int64_t length = problem.integer("kv_len");
  InputBuilder(problem, seed).fill("v", [&](const Cell& cell) {
    const std::int64_t key = cell.row % length;
    if (key == 0 || key == length - 1) return key == 0 ? probe_first : probe_last;
    return std::has_single_bit(static_cast<std::uint64_t>(key)) ? probe_small : 0;
  });
  return problem;
} catch (const Unsupported&) {
  return std::nullopt;
}

}  // namespace

std::string lost_end_evidence(const std::string& end, bool is_lost) {
  return "a probe shows that a sum's " + end +
         (is_lost ? " term never reaches its total" : " term is added twice");
}

std::optional<Tensor> output_of(Subject& subject, const Problem& problem, std::uint64_t seed) {
  try {
    Tensor out = subject.run(problem, seed)[problem.op->main_output().name];
    if (out.type() == problem.output_type()) return out;
    return std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

SumProbe::SumProbe(const Case& like, Subject& subject, std::uint64_t seed)
    : subject_(subject), seed_(seed) {
  if (is_attention(*like.op)) layout_ = even_attention(like, subject, seed);
  if (!has_pattern(*like.op, "probe")) return;
  Case recipe = like;
  recipe.pattern = "probe";
  // Any other factor would use up bits of the accumulator.
  if (recipe.op->find_attribute("alpha") != nullptr && recipe.real("alpha") != 1)
    recipe.set("alpha", -1.0);
  layout_ = generate(recipe, seed);
}

Problem SumProbe::with_terms(const Terms& terms) const {
  Problem problem = *layout_;
  for (auto& [name, input] : problem.inputs) {
    if (input.dtype() != problem.dtype) continue;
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
  const double large = power_of_two(std::min(std::ilogb(format_of(layout_->dtype).max()), 15));
  return {large, std::ldexp(large, 1 - bits), -large};
}

// The outputs that hold only what the small terms leave after the large ones cancel.
std::vector<std::int64_t> SumProbe::telling_elements(int bits) const {
  const Terms terms = spanning(bits);
  if (terms.small < format_of(layout_->dtype).min_subnormal()) return {};
  const Problem problem = with_terms(terms);
  const FloatFormat& format = format_of(problem.output_type().dtype);
  const std::vector<Estimate> with = estimates(problem);
  const std::vector<Estimate> without = estimates(with_terms({terms.first, 0, terms.last}));
  const std::vector<Estimate> uncancelled = estimates(with_terms({terms.first, 0, 0}));
  std::vector<std::int64_t> elements;
  for (std::size_t i = 0; i < with.size(); ++i) {
    const double size = std::abs(with[i].value);
    const bool cancels =
        is_attention(*problem.op) ? without[i].value == 0 : without[i].largest() == 0;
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
  const std::optional<Tensor> out = output_of(subject_, problem, seed_);
  if (!out) return {};
  const std::vector<Estimate> expected = estimates(problem);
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
  const int own = std::clamp(format_of(layout_->dtype).fraction_bits + 1, fewest_bits, widest - 2);
  const bool holds_own = holds(own);
  if (holds_own && !holds(own + 1)) return Accumulator{own, Accumulator::Kind::exactly};
  int kept = holds_own ? own + 1 : fewest_bits;
  if (!holds_own && !holds(kept)) return std::nullopt;
  for (int lost = widest - 1; kept + 1 < lost;) {
    const int middle = (kept + lost) / 2;
    (holds(middle) ? kept : lost) = middle;
  }
  // Attention may merge its parts by weights that are not exact, which costs a sound sum some bits.
  const bool is_limit = is_attention(*layout_->op) && kept > formats::f16.fraction_bits + 4;
  return Accumulator{kept, is_limit ? Accumulator::Kind::at_least : Accumulator::Kind::exactly};
}

Probed SumProbe::run() const {
  using enum ProbedSums::State;
  if (!layout_) return {};
  if (const std::optional<Accumulator> width = accumulator()) {
    if (width->kind != Accumulator::Kind::exactly || width->bits >= f32_bits)
      return {{is_attention(*layout_->op) ? unseen : sound}, width};  // It has other sums too.
    return {{narrow, "a probe shows that it " + width->describe()}, width};
  }
  const std::vector<std::int64_t> elements = telling_elements(fewest_bits);
  if (elements.empty()) return {{unseen}};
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

std::optional<Accumulator> measure_accumulator(const std::vector<Case>& cases, Subject& subject,
                                               std::uint64_t seed) {
  if (const auto plain = std::ranges::find(cases, "normal", &Case::pattern);
      plain != cases.end() && normalises(*plain->op)) {
    return measure_short_rows(*plain, subject, seed);
  }
  // Sparse cases come in every length and under every attribute. A spread of them is enough.
  constexpr std::size_t most_probes = 6;
  std::vector<const Case*> shapes;
  for (const Case& recipe : cases) {
    if (recipe.pattern == (is_attention(*recipe.op) ? "normal" : "sparse"))
      shapes.push_back(&recipe);
  }
  std::ranges::stable_sort(shapes, {}, [](const Case* recipe) { return recipe->byte_count(); });
  while (shapes.size() > 1 && shapes.back()->byte_count() > 1 << 17) shapes.pop_back();
  std::optional<Accumulator> narrowest;

  for (std::size_t left = shapes.size(); left > 0;
       left -= std::min(left, (shapes.size() + most_probes - 1) / most_probes)) {
    const std::optional<Accumulator> found =
        SumProbe(*shapes[left - 1], subject, seed).accumulator();
    if (found && (!narrowest || found->tells_more_than(*narrowest))) narrowest = found;
  }
  return narrowest;
}

}  // namespace halfcheck
