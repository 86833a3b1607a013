#include "ops/declared/site_patterns.hpp"

#include "formula/reads.hpp"
#include "inputs/values.hpp"
#include "ops/case_graph.hpp"
#include "ops/common/contract_patterns.hpp"
#include "ops/common/row_patterns.hpp"
#include "ops/common/sum_ladder.hpp"
#include "ops/declared/stock_patterns.hpp"

namespace halfcheck {
namespace {

using formula::Site;
using formula::Use;

constexpr std::size_t most_sites = 6;
constexpr double usual_eps = 1e-5;

bool lists(std::initializer_list<std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::vector<RowPattern> rows_for(const Site& site) {
  if (site.use == Use::squares) return norm_rows(std::abs(site.constant.value_or(usual_eps)));
  if (site.use == Use::maximum) return maximum_rows();
  return joined(logit_rows(), {{"negative", very_negative_row}});
}

// One site of the case that is being filled.
class AimedInputs {
 public:
  AimedInputs(InputBuilder& in, const Distributions& declared, Use use, std::size_t which)
      : in_(in), graph_(graph_of(in.problem())) {
    const std::vector<Site> sites = sites_of(in.problem(), graph_, declared, use);
    if (sites.empty()) return;
    site_ = sites[std::min(which, sites.size() - 1)];
    reads_.emplace(graph_, in.problem().inputs);
    for (const std::string& name : site_->addends) in.fill(name, [](const Cell&) { return 0; });
    for (const std::string& name : site_->multipliers) {
      const auto values = declared.find(name);
      const double factor =
          values == declared.end() ? 1 : values->second.exact_factor(in.problem()).value_or(1);
      in.fill(name, [=](const Cell&) { return factor; });
    }
  }

  void fill_sums(const SumInputs& sums) {
    if (!site_) return;
    // What follows a sum may cancel on such inputs, as a norm's gradient does. So the second sum
    // keeps ordinary terms, which decide the case.
    sums.terms(site_->lead.input, [&, place = places(site_->lead)](const Cell& cell) {
      const SumPlace found = place(cell);
      return found.lane == 1 && !site_->is_final ? SumPlace{} : found;
    });
    if (site_->factor) sums.factors(site_->factor->input, places(*site_->factor));
  }

  void fill_rows(std::string_view kind) {
    if (!site_) return;
    fill_scaled_rows([&, value = row_named(rows_for(*site_), kind)](const Cell& cell) {
      // A row with no finite logit has no softmax, and kernels differ on it.
      const bool is_kept = kind == "masked" && cell.row % 16 == 7 && cell.col == cell.cols / 2;
      return is_kept ? 0 : value(cell);
    });
  }

  // So that the node itself sees these rows.
  void fill_scaled_rows(const CellValue& value) {
    if (!site_) return;
    const double gain = std::isnormal(site_->gain) ? site_->gain : 1;
    double scale = std::copysign(power_of_two(-std::ilogb(gain)), gain);
    if (site_->factor) {
      // Each query picks one column of the keys, and magnifies it so that f16 keys can reach far.
      const double query =
          std::min(64 * std::abs(scale), power_of_two(std::ilogb(largest(*site_->factor))));
      in_.fill(site_->factor->input, [&, place = places(*site_->factor)](const Cell& cell) {
        return place(cell).position == place(cell).length - 1 ? query : 0;
      });
      scale /= query;
    }
    fill_lines([&](const Cell& cell) { return value(cell) * scale; });
  }

  // Every eighth element is the target's largest value, so that a scale made from any group's
  // maximum is 1. The others lie on its rounding midpoints, or next to them.
  void fill_midpoints() {
    if (!site_) return;
    const DType target = width_of(site_->target) > 8 ? DType::i8 : site_->target;
    const double gain = std::isnormal(site_->gain) ? site_->gain : 1;
    fill_lines([&](const Cell& cell) {
      const Draw draw = cell.draw();
      const double sign = lowest_value(target) < 0 ? draw.sign() : 1;
      if ((cell.col + cell.row) % 8 == 0) return sign * largest_value(target) / gain;
      const FloatFormat* format = info(target).format;
      const double midpoint =
          format != nullptr
              ? midpoint_above(draw.below(format->max_code()), *format)
              : static_cast<double>(draw.below(std::llround(largest_value(target)))) + 0.5;
      const int steps = draw.uniform() < 0.5 ? 0 : draw.uniform() < 0.75 ? 1 : -1;
      return neighbour(sign * midpoint / gain, steps, cell.format);
    });
  }

 private:
  double largest(const formula::Feed& feed) const {
    return largest_value(in_.problem().input(feed.input).dtype());
  }

  PlaceOf places(const formula::Feed& feed) {
    return [place_of = reads_->places(*site_, feed)](const Cell& cell) -> SumPlace {
      const auto [position, length, line] = place_of(cell.index);
      return {position, length, line};
    };
  }

  // Every fifth line stays ordinary, to decide the case where the others cannot be judged.
  void fill_lines(const CellValue& value) {
    const std::string& name = site_->lead.input;
    in_.fill(name, [&, place = places(site_->lead),
                    dtype = in_.tensor(name).dtype()](const Cell& cell) {
      const auto [position, length, line] = place(cell);
      if (length == 0 || line % 5 == 4) return normal_cell(cell);
      const std::int64_t row = line - line / 5;
      return within(
          value({(row << 32) + position, row, position, length, cell.format, cell.random}), dtype);
    });
  }

  InputBuilder& in_;
  formula::Graph graph_;
  std::optional<Site> site_;
  std::optional<formula::Reads> reads_;
};

std::vector<Pattern> all_sum_patterns(
    const std::function<void(InputBuilder&, const SumInputs&)>& fill) {
  return joined(summing_patterns(fill),
                {{std::string(huge_products_pattern().name),
                  [fill](InputBuilder& in) { fill(in, SumInputs(in, huge_products_pattern())); }}});
}

void add_patterns(const Site& site, std::size_t which, const Distributions& declared,
                  std::vector<Pattern>& patterns) {
  const Use use = site.use;
  const std::vector<Pattern> of_sums =
      use != Use::sum ? std::vector<Pattern>()
                      : all_sum_patterns([=](InputBuilder& in, const SumInputs& sums) {
                          AimedInputs(in, declared, use, which).fill_sums(sums);
                        });
  for (const std::string_view kind : kinds_for(site)) {
    Pattern& pattern = patterns.emplace_back(Pattern{pattern_name(use, which, kind)});
    if (use == Use::sum) {
      pattern.fill = std::ranges::find(of_sums, kind, &Pattern::name)->fill;
    } else if (use == Use::narrow_cast) {
      pattern.fill = [=](InputBuilder& in) {
        AimedInputs(in, declared, use, which).fill_midpoints();
      };
    } else {
      pattern.fill = [=](InputBuilder& in) {
        AimedInputs(in, declared, use, which).fill_rows(kind);
      };
    }
  }
}

void fill_at_thresholds(InputBuilder& in, const Distributions& declared) {
  std::vector<double> thresholds;
  for (const Site& site :
       sites_of(in.problem(), graph_of(in.problem()), declared, Use::comparison)) {
    if (site.constant && std::isfinite(*site.constant / site.gain))
      thresholds.push_back(*site.constant / site.gain);
  }
  fill_ties(in, declared, thresholds);
}

// A type with no NaN gets its largest value. Indices keep theirs, which a kernel may prefetch by.
void fill_unread(InputBuilder& in, const Distributions& declared) {
  const formula::Graph graph = graph_of(in.problem());
  const formula::Reads reads(graph, in.problem().inputs);
  for (const auto& [name, tensor] : in.problem().inputs) {
    const DType dtype = tensor.dtype();
    const bool is_named = std::ranges::any_of(
        graph.nodes, [&](const formula::Node& node) { return node.name == name; });
    if (!is_named || declared.contains(name) || !(is_float(dtype) || dtype == DType::e8m0))
      continue;
    const formula::Elements read = reads.of_input(name);
    const std::uint64_t nan = encode(NAN, dtype);
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      if (!read.contains(i)) in.tensor(name).set_bits(i, nan);
    }
  }
}

// A format with f32's range keeps clear of its ends, where the order of two products would decide
// whether f32 overflows.
Pattern all_values(const std::string& input) {
  return {std::string(all_values_prefix) + input, [=](InputBuilder& in) {
            in.fill(input, [](const Cell& cell) {
              const double x = decode(code_at(cell.index, cell.draw(), cell.format), cell.format);
              const bool is_at_an_end = std::isnormal(x) && std::abs(std::ilogb(x)) > 100;
              return is_at_an_end ? normal_cell(cell) : x;
            });
          }};
}

}  // namespace

std::vector<Site> sites_of(const Case& recipe, const formula::Graph& graph,
                           const Distributions& declared, Use use) {
  formula::Freedom freedom;
  for (const Operand& input : recipe.op->inputs) {
    const auto values = declared.find(input.name);
    if (is_free(input, declared)) {
      freedom.any_value.insert(input.name);
    } else if (values == declared.end() ? recipe.dtype_of(input) == DType::e8m0
                                        : values->second.exact_factor(recipe).has_value()) {
      freedom.powers_of_two.insert(input.name);
    }
  }
  std::vector<Site> sites = find_sites(graph, freedom);
  std::erase_if(sites, [&](const Site& site) { return site.use != use; });
  if (use == Use::sum) {
    std::ranges::stable_sort(sites, std::greater(), [](const Site& site) {
      return std::pair(site.is_exact && site.is_final, site.is_exact);
    });
  }
  if (sites.size() > most_sites) sites.resize(most_sites);
  return sites;
}

std::vector<std::string_view> kinds_for(const Site& site) {
  if (site.use == Use::narrow_cast) return {"midpoints"};
  std::vector<std::string_view> kinds;
  if (site.use != Use::sum) {
    for (const RowPattern& row : rows_for(site)) kinds.push_back(row.name);
    // Through a product, infinities meet zeros, and a rounded scale costs huge logits their
    // meaning.
    std::erase_if(kinds, [&](std::string_view kind) {
      return kind == "normal" ||
             (site.factor && lists({"extreme", "masked", "specials", "special_ends"}, kind));
    });
    return kinds;
  }
  // Where terms are rounded, only sums that do not cancel have a tight bound.
  if (!site.is_exact) return {"ones", "few_terms", "end_terms", "nan", "infinity", "tail_terms"};
  static const std::vector<std::string> all = names_of(all_sum_patterns({}));
  kinds.assign(all.begin(), all.end());
  std::erase_if(kinds, [&](std::string_view kind) {
    // What follows the sum may overflow or vanish at the ends of the range.
    const bool needs_range =
        lists({"huge_total", "huge_partials", "wide_range", "tiny", "subnormal"}, kind);
    return kind == "normal" || (needs_range && !site.is_final) ||
           (!site.factor && lists({"tail_factors", "huge_products"}, kind));
  });
  return kinds;
}

std::string pattern_name(Use use, std::size_t which, std::string_view kind) {
  const char* prefix = use == Use::squares   ? "squares_"
                       : use == Use::logits  ? "logits_"
                       : use == Use::maximum ? "maximum_"
                                             : "";
  return fmt::format("{}{}{}", prefix, kind, which == 0 ? "" : fmt::format("_{}", which + 1));
}

std::vector<Pattern> site_patterns(const Case& recipe, const Distributions& declared) {
  const formula::Graph graph = graph_of(recipe);
  const auto sites = [&](Use use) { return sites_of(recipe, graph, declared, use); };
  std::vector<Pattern> patterns;
  for (const Use use : {Use::sum, Use::squares, Use::logits, Use::maximum, Use::narrow_cast}) {
    std::size_t which = 0;
    for (const Site& site : sites(use)) add_patterns(site, which++, declared, patterns);
  }
  // A loose contract needs these, which otherwise come with a sum.
  for (const Use use : {Use::squares, Use::logits}) {
    if (sites(use).empty() || std::ranges::count(patterns, "few_terms", &Pattern::name) > 0)
      continue;
    patterns = joined(std::move(patterns), few_and_end_terms([=](InputBuilder& in, int inner) {
                        AimedInputs(in, declared, use, 0)
                            .fill_scaled_rows(use == Use::logits
                                                  ? few_logits(inner)
                                                  : few_deviations(inner, in.random("layout")));
                      }));
  }
  for (const Site& site : sites(Use::function)) {
    if (is_float(recipe.dtype_of(*recipe.op->find_input(site.lead.input))))
      patterns = joined(std::move(patterns), logit_stock_patterns(site.lead.input));
  }
  if (!sites(Use::comparison).empty() || !sites(Use::maximum).empty())
    patterns.push_back({"ties", [=](InputBuilder& in) { fill_at_thresholds(in, declared); }});
  if (may_leave_unread(graph))
    patterns.push_back(
        {std::string(unread_pattern), [=](InputBuilder& in) { fill_unread(in, declared); }});
  for (const Operand& input : recipe.op->inputs) {
    if (!work_of(graph).reduces && is_free(input, declared) && is_float(recipe.dtype_of(input)))
      patterns.push_back(all_values(input.name));
  }
  return patterns;
}

}  // namespace halfcheck
