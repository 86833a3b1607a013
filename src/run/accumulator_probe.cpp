#include "run/accumulator_probe.hpp"

#include <algorithm>

#include "inputs/sum_patterns.hpp"
#include "ops/hypotheses.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

constexpr int f32_bits = 24;
constexpr int fewest_bits = 6;

std::optional<Tensor> output_of(Subject& subject, const Problem& problem, std::uint64_t seed) {
  // A probe is no case: what goes wrong in one is left to the cases to report.
  try {
    Tensor out = subject.run(problem, seed);
    if (out.type() == problem.output_type()) return out;
    return std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

bool has_pattern(const Op& op, std::string_view name) {
  return std::ranges::count(op.patterns, name, &Pattern::name) > 0;
}

// Where terms cannot cancel, as in a norm or a softmax, the last rounding hides most bits of the
// sum. But over many short rows a narrow sum tips some of those roundings, and a wide one does not.
std::optional<Accumulator> from_short_rows(Case recipe, Subject& subject, std::uint64_t seed) try {
  if (!recipe.op->has_dimension("cols") || !recipe.op->declared_in.empty()) return std::nullopt;
  recipe.apply("rows=4096,cols=8");
  recipe.validate();
  const Problem problem = generate(subject.fit(recipe), seed);
  const auto is_wider = [](const Estimate& a, const Estimate& b) { return a.error > b.error; };
  const std::vector<Estimate> narrow = estimates(problem, {.accumulator = DType::bf16});
  const bool sums = !std::ranges::equal(narrow, estimates(problem), std::not_fn(is_wider));
  const std::optional<Tensor> out = sums ? output_of(subject, problem, seed) : std::nullopt;
  if (!out) return std::nullopt;
  const Judgement judgement = assess(problem, *out, {});
  if (judgement.verdict == Verdict::pass)
    return Accumulator{format_of(problem.dtype).bits() > 8 ? 12 : 9, Accumulator::Kind::at_least};
  const std::optional<DType> kept_in =
      judgement.cause == "truncation" ? std::nullopt : explaining_accumulator(problem, *out, {});
  if (!kept_in) return std::nullopt;
  return Accumulator{format_of(*kept_in).fraction_bits + 1, Accumulator::Kind::about};
} catch (const Unsupported&) {
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

SumProbe::SumProbe(const Case& like, Subject& subject, std::uint64_t seed)
    : subject_(subject), seed_(seed) {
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
    if (without[i].largest() == 0 && uncancelled[i].value != 0 && size >= format.min_normal() &&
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
  if (holds(widest)) return Accumulator{widest, Accumulator::Kind::at_least};
  if (holds(widest - 1)) return Accumulator{widest - 1, Accumulator::Kind::exactly};
  int kept = fewest_bits;
  if (!holds(kept)) return std::nullopt;
  for (int lost = widest - 1; kept + 1 < lost;) {
    const int middle = (kept + lost) / 2;
    (holds(middle) ? kept : lost) = middle;
  }
  return Accumulator{kept, Accumulator::Kind::exactly};
}

bool SumProbe::applies() const { return layout_ && !telling_elements(fewest_bits).empty(); }

std::optional<std::string> SumProbe::lost_end() const {
  if (!layout_) return std::nullopt;
  const std::vector<std::int64_t> elements = telling_elements(fewest_bits);
  const double large = spanning(1).first / 4;
  const Outcome first = run({large, 0, 0}, elements);
  const Outcome last = run({0, 0, large}, elements);
  // The other end must be right, or the kernel is simply broken.
  for (const auto& [end, outcome, other] :
       {std::tuple("first", first, last), std::tuple("last", last, first)}) {
    if (outcome.wrong == 0 || other.wrong > 0 || other.telling == 0) continue;
    if (outcome.zero == outcome.wrong)
      return std::string("a probe shows that a sum's ") + end + " term never reaches its total";
    if (outcome.doubled == outcome.wrong)
      return std::string("a probe shows that a sum's ") + end + " term is added twice";
  }
  return std::nullopt;
}

std::optional<Accumulator> measure_accumulator(const std::vector<Case>& cases, Subject& subject,
                                               std::uint64_t seed) {
  // Sparse cases come in every length and under every attribute. A spread of them is enough.
  constexpr std::size_t most_probes = 6;
  std::vector<const Case*> shapes;
  for (const Case& recipe : cases) {
    if (recipe.pattern == "sparse") shapes.push_back(&recipe);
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
  const auto plain = std::ranges::find(cases, "normal", &Case::pattern);
  return narrowest || plain == cases.end() ? narrowest : from_short_rows(*plain, subject, seed);
}

}  // namespace halfcheck
