#include "ops/common/contract_patterns.hpp"

#include <algorithm>
#include <array>

namespace halfcheck {
namespace {

constexpr int f32_bits = formats::f32.fraction_bits;
constexpr int tf32_bits = formats::tf32.fraction_bits;
constexpr int f16_bits = formats::f16.fraction_bits;
constexpr int bf16_bits = formats::bf16.fraction_bits;
constexpr int fp8_mma_bits = Contract::fp8_mma_fraction_bits;

// Terms of exact sums are multiples of e4m3's smallest normal value.
constexpr double unit = formats::e4m3.min_normal();
constexpr std::int64_t largest_factor = 3;

// The units that a sum's magnitudes may add up to, so that after its factors it is still exact in
// an accumulator with these fraction bits. Three are spare, for a total or a starting value.
constexpr std::int64_t budget(int accumulator_bits) {
  return (std::int64_t{1} << accumulator_bits) / largest_factor - 3;
}

double lane_sign(const SumSite& site) { return site.lane % 2 == 0 ? 1 : -1; }
double one(const SumSite&) { return 1; }

// Chooses at most `most` of the positions: both ends, and evenly spaced ones that shift with the
// lane, so that neighbouring lanes cover what this one leaves out.
bool is_spaced(std::int64_t position, std::int64_t length, std::int64_t lane, std::int64_t most) {
  if (length <= most || position == 0 || position == length - 1) return true;
  return (position + lane) % ((length - 1) / (most - 2) + 1) == 0;
}

// The second half of a cancelling sum repeats the first.
std::int64_t position_in_half(const SumSite& site) {
  const std::int64_t second_half = site.length - site.length / 2;
  return site.position < second_half ? site.position : site.position - second_half;
}

double small_factor(const SumSite& site) {
  const Draw draw = site.values.at(position_in_half(site), site.lane);
  return static_cast<double>(1 + draw.below(largest_factor));
}

// Integers that cancel but for a total of 1 or 2, which even an fp8 output holds exactly.
template <int AccumulatorBits, int OperandBits = bf16_bits>
double cancelling(const SumSite& site) {
  const std::int64_t half = site.length / 2;
  const std::int64_t place = position_in_half(site);
  const std::int64_t total = 1 + site.lane / 2 % 2;
  if (place == half) return lane_sign(site) * unit * static_cast<double>(total);
  const std::int64_t pairs = std::min(half, budget(AccumulatorBits) / 2);
  if (!is_spaced(place, half, site.lane, pairs)) return 0;
  const std::int64_t in_format = std::min(
      static_cast<std::int64_t>(site.format.max_exact_integer()), std::int64_t{2} << OperandBits);
  const std::int64_t largest = std::min(budget(AccumulatorBits) / (2 * pairs), in_format - total);
  std::int64_t term = 1 + site.values.at(place, site.lane).below(largest);
  if (site.position == 0 && site.length % 2 == 0) term += total;
  return lane_sign(site) * unit * static_cast<double>(site.position < half ? term : -term);
}

// Equal terms, so that no two lost ones make up for each other.
template <int AccumulatorBits>
double counting(const SumSite& site) {
  const bool counts = is_spaced(site.position, site.length, site.lane, budget(AccumulatorBits));
  return counts ? lane_sign(site) * unit : 0;
}

// Units beside a term that the last one takes away again. Partial sums need all but two of the
// accumulator's bits, so the next narrower type loses the units.
template <int AccumulatorBits>
double faint(const SumSite& site) {
  const double large = power_of_two(AccumulatorBits - 2);
  if (site.length < 3) return unit;
  if (site.position == 0) return unit * large;
  if (site.position == site.length - 1) return -unit * large;
  return std::has_single_bit(static_cast<std::uint64_t>(site.position)) ? unit : 0;
}

// Which of a line's nonzero places this is, if any: the first, the last, or one of `inner` more.
std::optional<int> rank_among_few(std::int64_t position, std::int64_t length, std::int64_t line,
                                  int inner, const Random& random) {
  if (position == 0) return 0;
  if (position == length - 1) return 1;
  for (int i = 0; i < inner; ++i) {
    if (position == random.at(-1 - i, line).below(length)) return 2 + i;
  }
  return std::nullopt;
}

double one_to_two(const SumSite& site) {
  return 1 + site.values.at(site.position, site.lane).uniform();
}

template <int Inner>
double few_terms(const SumSite& site) {
  const bool counts =
      rank_among_few(site.position, site.length, site.lane, Inner, site.values).has_value();
  return counts ? lane_sign(site) * one_to_two(site) : 0;
}

constexpr auto exact_sums = std::to_array<SumPattern>({
    {"bf16_cancelling", cancelling<bf16_bits>, small_factor},
    {"bf16_counting", counting<bf16_bits>, small_factor},
    {"f16_cancelling", cancelling<f16_bits>, small_factor},
    {"f16_counting", counting<f16_bits>, small_factor},
    {"f16_faint", faint<f16_bits>, one},
    {"fp8_mma_cancelling", cancelling<fp8_mma_bits>, small_factor},
    {"fp8_mma_counting", counting<fp8_mma_bits>, small_factor},
    {"fp8_mma_faint", faint<fp8_mma_bits>, one},
});

constexpr auto exact_products = std::to_array<std::pair<SumPattern, FloatFormat>>({
    {{"bf16_operands", cancelling<f32_bits, bf16_bits>, small_factor}, formats::bf16},
    {{"tf32_operands", cancelling<f32_bits, tf32_bits>, small_factor}, formats::tf32},
});

constexpr auto short_sums = std::to_array<SumPattern>({
    {"few_terms", few_terms<2>, one_to_two},
    {"end_terms", few_terms<0>, one_to_two},
});

// Products are judged as exact only if every input fits, even the noise that no sum reads.
void round_inputs(InputBuilder& in, const FloatFormat& operands) {
  for (const auto& [name, input] : in.problem().inputs) {
    if (!is_float(input.dtype())) continue;
    in.fill(name, [&, before = input](const Cell& cell) {
      return round_to(before.at(cell.index), operands);
    });
  }
}

void fill_norm(InputBuilder& in, int inner) {
  const Random layout = in.random("layout");
  const auto rank = [&](const Cell& cell) {
    return rank_among_few(cell.col, cell.cols, cell.row, inner, layout);
  };
  const auto takes = [&](std::string_view name) {
    return in.problem().op->find_input(name) != nullptr;
  };
  in.fill("x", few_deviations(inner, layout));
  in.fill("weight",
          [](const Cell& cell) { return cell.draw().sign() * (1 + cell.draw().uniform()); });
  if (takes("bias")) in.fill("bias", normal_cell);
  if (!takes("grad")) return;
  // The middle column's gradient is not along x, so that the result does not cancel.
  in.fill("grad", [&](const Cell& cell) {
    return rank(cell) || cell.col == cell.cols / 2 ? normal_cell(cell) : 0;
  });
}

// Each query has one nonzero column, and that column of k gives all but a few keys a score so low
// that their weight is exactly zero. Inner keys lie at a query of that column or just after it, on
// either side of a causal mask's edge.
void fill_attention(InputBuilder& in, int inner) {
  constexpr double masked_score = -1024;
  constexpr double gain = 4;
  const double scale = to_real(in.problem().kernel_value("scale").value_or(Value()));
  const std::int64_t keys = in["kv_len"];
  in.fill("q", [&, queries = in["q_len"]](const Cell& cell) {
    return cell.col == cell.row % queries % cell.cols ? gain / (scale != 0 ? scale : 1) : 0;
  });
  in.fill("k", [&](const Cell& cell) {
    const std::int64_t key = cell.row % keys;
    bool counts = key == 0 || key == keys - 1;
    for (int i = 0; i < inner; ++i) {
      const std::int64_t round = cell.random.at(-1 - i, cell.col).below(keys / cell.cols + 1);
      counts |= key == round * cell.cols + cell.col + i;
    }
    return (counts ? -cell.draw().uniform() : masked_score) / gain;
  });
  in.fill("v", [](const Cell& cell) { return cell.draw().sign() * (1 + cell.draw().uniform()); });
}

}  // namespace

std::vector<Pattern> few_and_end_terms(const FillFew& fill) {
  return {{"few_terms", [fill](InputBuilder& in) { fill(in, 2); }},
          {"end_terms", [fill](InputBuilder& in) { fill(in, 0); }}};
}

// Opposite pairs keep the mean at zero, so that all other elements add nothing to the variance.
CellValue few_deviations(int inner, const Random& layout) {
  return [=](const Cell& cell) {
    const std::optional<int> found = rank_among_few(cell.col, cell.cols, cell.row, inner, layout);
    if (!found) return 0.0;
    return (*found % 2 == 0 ? 4 : -4) * (1 + cell.random.at(cell.row, *found / 2).uniform());
  };
}

CellValue few_logits(int inner) {
  return [=](const Cell& cell) {
    const bool counts =
        rank_among_few(cell.col, cell.cols, cell.row, inner, cell.random).has_value();
    return counts ? cell.draw().uniform() : -128;
  };
}

std::vector<Pattern> contract_sum_patterns(
    const std::function<void(InputBuilder&, const SumInputs&)>& fill) {
  std::vector<Pattern> patterns;
  const auto add = [&](const SumPattern& sums, const FloatFormat* operands) {
    patterns.push_back({std::string(sums.name), [fill, &sums, operands](InputBuilder& in) {
                          fill(in, SumInputs(in, sums));
                          if (operands != nullptr) round_inputs(in, *operands);
                        }});
  };
  for (const SumPattern& sums : exact_sums) add(sums, nullptr);
  for (const auto& [sums, operands] : exact_products) add(sums, &operands);
  for (const SumPattern& sums : short_sums) add(sums, nullptr);
  return patterns;
}

void remove_exact_contract_patterns(std::vector<Pattern>& patterns) {
  std::erase_if(patterns, [](const Pattern& pattern) {
    return std::ranges::count(exact_sums, pattern.name, &SumPattern::name) > 0;
  });
}

std::vector<Pattern> contract_logit_patterns(const std::function<void(InputBuilder&)>& fill_rest) {
  return few_and_end_terms([fill_rest](InputBuilder& in, int inner) {
    in.fill("x", few_logits(inner));
    if (fill_rest) fill_rest(in);
  });
}

std::vector<Pattern> contract_norm_patterns() { return few_and_end_terms(fill_norm); }

std::vector<Pattern> contract_attention_patterns() { return few_and_end_terms(fill_attention); }

std::vector<std::string_view> contract_pattern_names(const Contract& contract) {
  switch (contract.accumulator_format().fraction_bits) {
    case bf16_bits: return {"bf16_cancelling", "bf16_counting", "few_terms", "end_terms"};
    case f16_bits: return {"f16_cancelling", "f16_counting", "f16_faint", "few_terms", "end_terms"};
    case fp8_mma_bits:
      return {"fp8_mma_cancelling", "fp8_mma_counting", "fp8_mma_faint", "few_terms", "end_terms"};
    default: break;
  }
  switch (contract.operand_format().fraction_bits) {
    case bf16_bits: return {"bf16_operands", "few_terms"};
    case tf32_bits: return {"tf32_operands", "few_terms"};
    default: return {};
  }
}

}  // namespace halfcheck
