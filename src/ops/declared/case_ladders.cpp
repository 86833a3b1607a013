#include "ops/declared/case_ladders.hpp"

#include "ops/case_graph.hpp"
#include "ops/common/large_cases.hpp"
#include "ops/common/sum_ladder.hpp"
#include "ops/declared/shapes.hpp"
#include "ops/declared/site_patterns.hpp"
#include "ops/independence.hpp"
#include "ops/periodic.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using formula::Site;
using formula::Use;
using enum Size;

// Past this, the worst case of a sum of normal terms nears the sum itself.
constexpr std::int64_t longest_normal_sum = 8192;

// A site, and the dimension that sets its length, if any does.
struct Target {
  Case base;
  Site site;
  std::size_t which;
  std::string dimension;
  bool is_product;

  std::string pattern(std::string_view kind) const {
    return kind == "normal" ? "normal" : pattern_name(site.use, which, kind);
  }
};

bool shapes_input(const Operand& input, const std::string& dimension) {
  return std::ranges::any_of(
      input.shape, [&](const std::string& extent) { return depends_on(extent, dimension); });
}

class Lister {
 public:
  Lister(CaseList& list, const CaseHints& hints)
      : list_(list), op_(list.op()), hints_(hints), shapes_(hints) {}

  void list(const std::vector<std::string>& general) {
    const std::vector<Case> bases = variations(op_, list_.dtype(), hints_);
    const Case& typical = bases.front();
    const Case uneven = shapes_.ragged(shapes_.lightened(typical));
    for (const std::string& pattern : general) {
      add(smoke, pattern, typical, INFINITY);
      add(standard, pattern, uneven);
    }
    for (const Dimension& dimension : op_.dimensions) sweep(typical, dimension.name, general);
    add_large(typical, general);
    if (op_.formula && list_.size() == full) add_far(typical);
    for (const Case& base : bases) {
      const bool is_typical = &base == &typical;
      if (!is_typical) add_variation(base, general);
      if (!op_.formula) continue;
      for (const Use use : {Use::sum, Use::squares, Use::logits, Use::maximum, Use::narrow_cast}) {
        for (const Target& target : targets(base, use))
          use == Use::sum ? add_sums(target, is_typical) : add_rows(target, is_typical);
      }
    }
  }

 private:
  bool has_many_dimensions() const { return op_.formula && op_.dimensions.size() > 3; }
  // Of a case that is long in just one dimension.
  double long_load() const { return has_many_dimensions() ? heavy_load / 4 : heavy_load; }

  void add(Size size, std::string pattern, std::optional<Case> recipe,
           double most_load = 1.25 * heavy_load) {
    if (!recipe || !shapes_.is_valid(*recipe) || shapes_.load(*recipe) > most_load) return;
    if (pattern == "normal" || pattern == unread_pattern) pattern = judgeable(pattern, *recipe);
    if (std::ranges::count(op_.patterns, pattern, &Pattern::name) == 0) return;
    recipe->pattern = pattern;
    const std::string id = recipe->id();
    const auto [earlier, is_new] = listed_.try_emplace(id, size);
    if (is_new || size < earlier->second)
      list_.add(earlier->second = size, pattern, split(id, '/').back());
  }

  // A sum of few terms takes the place of one that is too long to judge.
  std::string judgeable(const std::string& pattern, const Case& recipe) const {
    const auto is_long = [](const auto& named) {
      const auto* extent = std::get_if<std::int64_t>(&named.second);
      return extent != nullptr && *extent > 256;
    };
    if (!op_.formula || std::ranges::none_of(recipe.values, is_long)) return pattern;
    const std::vector<Site> sums = sites_of(recipe, graph_of(recipe), hints_.values, Use::sum);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      if (sums[i].length > longest_normal_sum) return pattern_name(Use::sum, i, "few_terms");
    }
    return pattern;
  }

  std::optional<Case> along(const Case& base, const std::string& dimension, std::int64_t extent) {
    const std::optional<Case> found = shapes_.with(base, dimension, extent);
    return found ? std::optional(shapes_.lightened(*found, dimension)) : std::nullopt;
  }

  void sweep(const Case& typical, const std::string& dimension,
             const std::vector<std::string>& general) {
    const auto add_along = [&](const std::string& pattern,
                               const std::vector<std::int64_t>& extents) {
      for (const std::int64_t extent : extents)
        add(standard, pattern, along(typical, dimension, extent), long_load());
    };
    add_along("normal", {1, 7, 30, 132, 256, 257, 1032, 1536, 4099, 70001});
    const bool is_width = Shapes::is_width(typical, dimension);
    if (op_.formula && is_width && !has_many_dimensions() && targets(typical, Use::sum).empty())
      add_along("normal", swept_lengths(12288));
    for (const std::string& pattern : general) {
      if (pattern == unread_pattern) add_along(pattern, {1, 7, 30, 132});
      if (is_width && !has_many_dimensions() &&
          (pattern == "far_mean" || pattern.starts_with("masked_") ||
           (op_.formula && (pattern.starts_with("nan_") || pattern.starts_with("infinite_")))))
        add_along(pattern, {31, 135, 2055});
      // A formula's sums have ladders of their own.
      if (op_.formula) continue;
      if (pattern == "ones") add_along(pattern, {264, 2056, 66000});
      if (pattern.starts_with("ends_")) add_along(pattern, {2051, 16390, 70001});
    }
  }

  Case large(const Case& base) {
    const Case square =
        shapes_.grown(base, aligned_rows, has_many_dimensions() ? 128 : aligned_rows);
    // With one dimension, blocks are many only where it is very long.
    const bool is_flat = op_.formula && op_.dimensions.size() == 1;
    return shapes_.grown(square, aligned_rows,
                         is_flat ? aligned_rows * aligned_cols : aligned_cols);
  }

  void add_large(const Case& typical, const std::vector<std::string>& general) {
    const Case aligned = large(typical);
    for (const Case& shape : {aligned, shapes_.ragged(aligned)})
      add(standard, "normal", shape, INFINITY);
    if (!op_.formula) return;
    add(standard, std::string(unread_pattern), shapes_.ragged(aligned));
    add(full, "normal", shapes_.grown(aligned, 4096, 16384, "", 16 * heavy_load), INFINITY);
    for (const std::string& pattern : general) {
      if (pattern.starts_with(all_values_prefix))
        add(standard, pattern, shapes_.grown(typical, 1 << 17, 1 << 17, "", 8 * light_load));
    }
    // Narrower rows get a warp each, or less, so a wave holds more of them.
    for (const Dimension& each : op_.dimensions) {
      if (op_.dimensions.size() != 2 || !Shapes::is_width(typical, each.name)) continue;
      for (const auto& [rows, cols] :
           {std::pair(8461, 128), {2120, 768}, {531, 2048}, {265, 8192}}) {
        if (const std::optional<Case> shape = shapes_.with(typical, each.name, cols))
          add(standard, "normal", shapes_.grown(*shape, rows, rows, each.name));
      }
    }
  }

  // As in far_cases.cpp: a 16th past each limit, and for 2^32 a width that does not divide it.
  void add_far(const Case& typical) {
    std::vector<std::string> widths = names_of(op_.dimensions);
    std::erase_if(widths,
                  [&](const std::string& name) { return !Shapes::is_width(typical, name); });
    const bool has_rows = widths.size() == 1 && op_.dimensions.size() > 1;
    for (const auto& [limit, width] :
         {std::pair(signed_offset_limit, 4096), {unsigned_offset_limit, 7680}}) {
      const Case base =
          has_rows ? shapes_.with(typical, widths[0], width).value_or(typical) : typical;
      for (const Dimension& each : op_.dimensions) {
        const std::optional<Case> far = past(limit, base, each.name);
        if (!far || !repetition_along(*far, each.name)) continue;
        add(full, periodic_pattern().name, far, INFINITY);
        break;
      }
    }
  }

  std::optional<Case> past(std::int64_t limit, Case recipe, const std::string& dimension) {
    constexpr std::int64_t trial_extent = 1 << 16;
    recipe.set(dimension, trial_extent);
    if (!shapes_.is_valid(recipe)) return std::nullopt;
    const std::int64_t slice = std::max<std::int64_t>(largest_tensor(recipe) / trial_extent, 1);
    recipe.set(dimension, ((limit + limit / 16 - 1) / slice / 128 + 1) * 128);
    return shapes_.is_valid(recipe) && largest_tensor(recipe) > limit ? std::optional(recipe)
                                                                      : std::nullopt;
  }

  void add_variation(const Case& base, const std::vector<std::string>& general) {
    const Case light = shapes_.lightened(base);
    add(smoke, "normal", base, INFINITY);
    for (const std::string& pattern : general) {
      if (op_.formula || pattern == "normal") add(standard, pattern, shapes_.ragged(light));
    }
    for (const Dimension& each : op_.dimensions) {
      if (op_.formula && !has_many_dimensions() && Shapes::is_width(base, each.name))
        add(standard, "normal", along(base, each.name, 70001));
    }
    // A matrix product has large shapes of its own.
    if (!op_.formula || std::ranges::any_of(targets(base, Use::sum), [&](const Target& each) {
          return each.is_product && is_main(each);
        }))
      return;
    add(standard, "normal", large(base));
    if (!has_many_dimensions()) add(standard, "normal", shapes_.ragged(large(base)));
  }

  std::vector<Target> targets(const Case& base, Use use) {
    const formula::Graph graph = graph_of(base);
    std::vector<Target> found;
    for (const Site& site : sites_of(base, graph, hints_.values, use))
      found.push_back(
          {base, site, found.size(), "", graph[site.node].kind == formula::Kind::matmul});
    // Of several, such as a page's size and a table's width, the likeliest to be free.
    const auto preference = [&](const std::string& dimension) {
      return std::tuple(shapes_.largest(dimension), !Shapes::is_width(base, dimension),
                        base.integer(dimension));
    };
    for (const Dimension& each : op_.dimensions) {
      if (found.empty()) break;
      Case doubled = base;
      doubled.set(each.name, 2 * base.integer(each.name));
      doubled = shapes_.with(base, each.name, doubled.integer(each.name)).value_or(base);
      const std::vector<Site> longer = sites_of(doubled, graph_of(doubled), hints_.values, use);
      for (std::size_t i = 0; i < std::min(found.size(), longer.size()); ++i) {
        std::string& chosen = found[i].dimension;
        if (longer[i].length > found[i].site.length &&
            (chosen.empty() || preference(each.name) > preference(chosen)))
          chosen = each.name;
      }
    }
    return found;
  }

  std::optional<Case> with_length(const Target& target, const Case& from, std::int64_t length) {
    if (target.dimension.empty()) return from;
    const std::int64_t extent = target.base.integer(target.dimension);
    return shapes_.with(from, target.dimension,
                        (length * extent + target.site.length - 1) / target.site.length);
  }

  std::optional<Case> light_with_length(const Target& target, std::int64_t length) {
    const std::optional<Case> found = with_length(target, target.base, length);
    return found ? std::optional(shapes_.lightened(*found, target.dimension)) : std::nullopt;
  }

  // The width goes to the innermost other dimension of the terms, and the groups to one that the
  // terms do not have, as a product's n.
  std::optional<Case> shaped(const Target& target, const SumCase& sum) {
    const Operand& terms = *op_.find_input(target.site.lead.input);
    std::string across;
    std::string beside;
    for (const Dimension& each : op_.dimensions) {
      if (each.name == target.dimension) continue;
      std::string& slot = shapes_input(terms, each.name) ? across : beside;
      if (slot.empty() || target.base.integer(each.name) >= target.base.integer(slot))
        slot = each.name;
    }
    std::optional<Case> recipe = target.base;
    for (const Dimension& each : op_.dimensions) {
      if (each.name == target.dimension) continue;
      const std::int64_t extent = each.name == beside ? sum.groups
                                  : each.name != across
                                      ? std::min<std::int64_t>(target.base.integer(each.name), 2)
                                  : beside.empty() ? sum.width * sum.groups
                                                   : sum.width;
      recipe = shapes_.with(*recipe, each.name, extent).value_or(*recipe);
    }
    return with_length(target, *recipe, sum.length);
  }

  // Whether the op is this sum, give or take a scale, a bias or an activation.
  bool is_main(const Target& target) {
    const formula::Graph graph = graph_of(target.base);
    return target.which == 0 && target.site.is_exact && !target.dimension.empty() &&
           graph.feeding(graph.outputs.front().node)[target.site.node] &&
           (target.site.is_final ||
            (target.is_product && targets(target.base, Use::logits).empty()));
  }

  void add_sums(const Target& target, bool is_typical) {
    const std::vector<std::string_view> kinds = kinds_for(target.site);
    const bool is_main = this->is_main(target);
    std::vector<SumRung> ladder =
        is_main && is_typical ? sum_ladder(list_.format()) : essential_sum_ladder();

    for (const std::int64_t length : {7, 33, 257, 1032, 4099, 66000}) {
      if (!target.site.is_exact)
        ladder.push_back({standard, length < 1000 ? "few_terms" : "end_terms", {length, 4, 1}});
    }
    if (is_main) ladder = joined(std::move(ladder), tile_ladder(target, is_typical));
    for (auto [size, kind, sum] : ladder) {
      if (kind != "normal" && std::ranges::count(kinds, kind) == 0) continue;
      if (!is_typical && !is_main && (target.which > 0 || sum.length > 1031)) continue;
      if (is_main) {
        add(size, target.pattern(kind), shaped(target, sum),
            size == full ? INFINITY : 2 * heavy_load);
      } else {
        add(size, target.pattern(kind), light_with_length(target, sum.length), long_load());
      }
    }
    if (is_main || !is_typical) return;
    add(standard, target.pattern(target.site.is_exact ? "cancelling" : "few_terms"),
        shapes_.ragged(large(target.base)));
  }

  // Many sums side by side: whole tiles, ragged ones, each side past a grid's limit, and all large.
  std::vector<SumRung> tile_ladder(const Target& target, bool is_typical) const {
    std::vector<SumRung> ladder;
    const auto cross = [&](const std::vector<std::string_view>& kinds,
                           const std::vector<SumCase>& shapes) {
      for (const SumCase& shape : shapes) {
        for (const std::string_view kind : kinds) ladder.push_back({standard, kind, shape});
      }
    };
    cross({"normal", "cancelling", "sparse"},
          {{35, 17, 9}, {32, 16, 32}, {10, 10, 10}, {20, 20, 20}, {24, 24, 24}});
    cross({"huge_total"}, {{300, 2, 1}});
    cross({"huge_products"}, {{8, 35, 1}, {131, 35, 1}, {4104, 3, 1}, {65544, 3, 1}});
    if (target.is_product) cross({"normal"}, {{1024, 256, 256}, {1033, 261, 275}});
    if (!is_typical) return ladder;
    cross({"normal"}, {{2, 65537, 1}});
    if (hints_.values.empty()) cross({"normal"}, {{0, 3, 5}, {4, 0, 5}});
    if (!target.is_product) {
      cross({"few_terms"}, {{9, 9, 1}, {64, 64, 1}, {257, 257, 1}, {2051, 24, 1}, {8200, 24, 1}});
      cross(large_sum_patterns, {{aligned_cols, aligned_rows, 1}, {ragged_cols, ragged_rows, 1}});
      if (list_.format().min_normal() == formats::f32.min_normal() && !target.site.factor &&
          target.site.multipliers.empty() && target.site.gain == 1)
        cross({"subnormal"}, {{9, 8, 2}, {520, 3, 1}});
      return ladder;
    }
    cross({"cancelling", "sparse"},
          {{64, 128, 128}, {33, 129, 127}, {16, 255, 257}, {256, 1, 130}, {512, 64, 16}});
    for (const std::int64_t side : swept_lengths(1536))
      cross({"cancelling"}, {{8, side, 2}, {8, 2, side}});
    cross({"near_midpoint", "huge_partials", "wide_range", "nan"}, {{32, 64, 64}});
    cross({"normal"},
          {{2, 1, 65537}, {2048, 16, 16}, {1072, 272, 304}, {80, 1536, 1536}, {4096, 16, 512}});
    cross(large_sum_patterns, {{1024, 256, 256}, {1033, 261, 275}});
    return ladder;
  }

  // Kernels change course with a row's width, and again with whether vectors divide it.
  void add_rows(const Target& target, bool is_typical) {
    constexpr auto widths =
        std::to_array<std::int64_t>({5, 33, 64, 259, 768, 1031, 2048, 4099, 8200, 66001});
    const bool is_thorough = is_typical && target.which == 0 && !has_many_dimensions();
    const std::size_t stride = is_thorough ? 1 : is_typical ? 3 : 5;
    std::size_t turn = 0;
    for (const std::string_view kind : kinds_for(target.site)) {
      const std::string pattern = target.pattern(kind);
      if (is_typical) add(smoke, pattern, shapes_.lightened(target.base));
      for (std::size_t i = turn++ % stride; i < widths.size() - (is_typical ? 0 : 1); i += stride)
        add(standard, pattern, light_with_length(target, widths[i]), long_load());
      if (!is_thorough) continue;
      for (const std::int64_t width :
           kind == "faint" ? swept_lengths() : std::vector<std::int64_t>())
        add(standard, pattern, light_with_length(target, width), long_load());
      constexpr auto on_many_rows =
          std::to_array<std::string_view>({"far_mean", "near_eps", "huge", "sparse", "shifted",
                                           "masked", "scaled", "midpoints", "special_ends"});
      if (std::ranges::count(on_many_rows, kind) == 0) continue;
      const Case aligned = large(target.base);
      for (const Case& shape : {aligned, shapes_.ragged(aligned)}) add(standard, pattern, shape);
    }
  }

  CaseList& list_;
  const Op& op_;
  const CaseHints& hints_;
  Shapes shapes_;
  std::map<std::string, Size> listed_;
};

std::vector<std::string> settings_to_vary(const Op& op, const CaseHints& hints) {
  std::vector<std::string> settings;
  std::vector<std::string> flipped;
  for (const Attribute& attribute : op.attributes) {
    if (attribute.kind == Attribute::Kind::flag)
      flipped.push_back(fmt::format("{}={}", attribute.name, attribute.fallback != Value(true)));
    for (const std::string& choice : attribute.choices) {
      if (attribute.fallback != Value(choice)) settings.push_back(attribute.name + "=" + choice);
    }
  }
  std::vector<std::string> optional;
  for (const Operand& input : op.inputs) {
    if (input.optional) optional.push_back("with=" + input.name);
  }
  // Each alone, and then all at once.
  for (const std::vector<std::string>& group : {flipped, optional}) {
    settings = joined(std::move(settings), group);
    if (group.size() > 1) settings.push_back(join(group, ","));
  }
  // A kernel may take another path for a batch than for one matrix.
  for (const Dimension& dimension : op.dimensions) {
    if (op.formula && dimension.typical == 1) settings.push_back(dimension.name + "=2");
  }
  if (op.formula) settings.emplace_back("offset=1");
  if (op.formula && op.has_role(Role::index)) settings.emplace_back("index=i32");
  return joined(std::move(settings), hints.options);
}

}  // namespace

std::vector<Case> variations(const Op& op, DType dtype, const CaseHints& hints) {
  std::vector<Case> found = {Case(op, dtype, "normal")};
  found.front().validate();
  for (const std::string& settings : settings_to_vary(op, hints)) {
    Case varied = found.front();
    varied.apply(settings);
    try {
      if (op.check_case) op.check_case(varied);
      // At the typical shape, a formula that fails has a mistake, which the caller is to meet.
      const auto is_typical = [&](const Dimension& each) {
        return varied.integer(each.name) == each.typical;
      };
      if (!std::ranges::all_of(op.dimensions, is_typical)) varied.validate();
    } catch (const InputError&) {
      continue;
    }
    if (!settings.empty()) found.push_back(varied);
  }
  return found;
}

void list_derived_cases(CaseList& list, const CaseHints& hints,
                        const std::vector<std::string>& general) {
  Lister(list, hints).list(general);
}

}  // namespace halfcheck
