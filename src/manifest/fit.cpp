#include "manifest/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "device/architectures.hpp"
#include "manifest/case_settings.hpp"
#include "manifest/launch_plan.hpp"
#include "manifest/tensor_plan.hpp"
#include "ops/periodic.hpp"

namespace halfcheck {
namespace {

bool lists(const std::vector<DType>& dtypes, DType dtype) {
  return std::ranges::count(dtypes, dtype) > 0;
}

// Gives the case the pointers, dtypes and attributes that the manifest has opted in to.
Case as_accepted(const Manifest& manifest, Case recipe) {
  recipe.offset_pointers &= manifest.offset_pointers;
  recipe.padded &= !manifest.strides_asked.empty();
  for (const std::string& name : manifest.unheard_of) {
    recipe.optional_inputs.erase(name);
    if (const Attribute* attribute = recipe.op->find_attribute(name))
      recipe.values[name] = attribute->fallback;
  }
  if (recipe.op->has_role(Role::index) && !lists(manifest.index_dtypes, recipe.index_dtype)) {
    recipe.index_dtype = manifest.index_dtypes.front();
  }
  if (recipe.op->has_role(Role::source) && !lists(manifest.source_dtypes, recipe.source_dtype)) {
    recipe.source_dtype = manifest.source_dtypes.front();
  }
  return recipe;
}

// One operand of the && chain in `requires`, and what can change it.
struct Condition {
  Expression expression;
  std::set<std::string> settings;
  std::set<Value> constants;
};

// A beam search. A move changes what an unmet condition names. Where all are met but the op or a
// launch objects, a move changes anything.
class Search {
 public:
  Search(const Manifest& manifest, const Case& wanted, int arch)
      : manifest_(&manifest), wanted_(&wanted), arch_(arch), settings_(manifest) {
    for (const Expression& part : manifest.conditions()) add_condition(part);
  }

  std::optional<Case> run() {
    constexpr int most_moves = 8;
    std::vector<State> beam = {rate(*wanted_)};
    for (int move = 0; move < most_moves && !beam.empty(); ++move) {
      std::vector<State> next;
      for (const State& state : beam) add_moves(state, next);
      beam = keep_promising(std::move(next));
    }
    if (!best_) return std::nullopt;
    return within_budget(best_->recipe);
  }

 private:
  struct State {
    Case recipe;
    std::vector<const Condition*> unmet;
    double distance;
  };

  void add_condition(const Expression& part) {
    Condition condition{part};
    const Scope scope(*manifest_, *wanted_, arch_);
    for (const Expression* reached : manifest_->expand(part)) {
      for (const Value& literal : reached->literals()) condition.constants.insert(literal);
      for (const std::string& name : reached->names()) {
        if (const auto setting = settings_.behind(name)) condition.settings.insert(*setting);
        try {
          condition.constants.insert(*scope.lookup(name));
        } catch (const ArithmeticError&) {
          continue;  // A definition with no value here suggests none.
        }
      }
    }
    for (const Axis& axis : manifest_->strides_in(part)) add_extents_behind(axis, condition);
    conditions_.push_back(std::move(condition));
  }

  void add_extents_behind(const Axis& axis, Condition& condition) const {
    const std::vector<std::string>& shape = manifest_->find_operand(axis.tensor)->shape;
    for (const std::string& extent : std::span(shape).subspan(axis.number + 1)) {
      const std::string folded = folded_name(extent);
      for (const std::string& name : Expression(folded.empty() ? extent : folded).names()) {
        if (const auto setting = settings_.behind(name)) condition.settings.insert(*setting);
      }
    }
  }

  State rate(Case recipe) const {
    const Scope scope(*manifest_, recipe, arch_);
    std::vector<const Condition*> unmet;
    for (const Condition& condition : conditions_) {
      if (!scope.meets(condition.expression)) unmet.push_back(&condition);
    }
    const double distance = settings_.distance(*wanted_, recipe);
    return {std::move(recipe), std::move(unmet), distance};
  }

  void add_moves(const State& from, std::vector<State>& next) {
    if (from.unmet.empty()) {
      for (const std::string& setting : settings_.names()) add_changes(from, setting, next);
      return;
    }
    // The others wait their turn, since each must be met in the end.
    const Condition& condition = *from.unmet.front();
    for (const std::string& setting : condition.settings) add_changes(from, setting, next);
    if (condition.settings.size() > 1) add_joint_changes(from, condition, next);
  }

  void add_changes(const State& from, const std::string& setting, std::vector<State>& next) {
    std::set<Value> hints;
    for (const Condition& condition : conditions_) {
      if (!condition.settings.contains(setting)) continue;
      hints.insert(condition.constants.begin(), condition.constants.end());
    }
    for (const Value& value : settings_.options(from.recipe, setting, hints)) {
      consider(from, settings_.with(from.recipe, setting, value), next);
    }
  }

  // For "m == 64 && n == 32 || ...", where no single change helps, and for "m == n" where they are
  // far apart.
  void add_joint_changes(const State& from, const Condition& condition, std::vector<State>& next) {
    constexpr std::size_t most = 2000;
    std::vector<Case> combinations = {from.recipe};
    for (const std::string& setting : condition.settings) {
      const std::size_t before = combinations.size();
      for (const Value& value : settings_.options(from.recipe, setting, condition.constants)) {
        if (!condition.constants.contains(value) && !std::holds_alternative<bool>(value)) continue;
        for (std::size_t i = 0; i < before && combinations.size() < most; ++i) {
          combinations.push_back(settings_.with(combinations[i], setting, value));
        }
      }
    }
    Case square = from.recipe;
    for (const std::string& setting : condition.settings) {
      if (square.op->has_dimension(setting)) square = settings_.with(square, setting, roomy_extent);
    }
    combinations.push_back(std::move(square));
    for (Case& combination : combinations) consider(from, std::move(combination), next);
  }

  // A move must meet the condition that it was made for.
  void consider(const State& from, Case recipe, std::vector<State>& next) const {
    if (best_ && settings_.distance(*wanted_, recipe) >= best_->distance) return;
    if (!from.unmet.empty() &&
        !Scope(*manifest_, recipe, arch_).meets(from.unmet.front()->expression)) {
      return;
    }
    next.push_back(rate(std::move(recipe)));
  }

  // Notes the nearest state that is taken, and returns a few nearer ones that may lead to another.
  std::vector<State> keep_promising(std::vector<State> states) {
    constexpr std::size_t width = 4;
    std::ranges::stable_sort(states, {}, [](const State& state) {
      return std::pair(state.unmet.size(), state.distance);
    });
    std::vector<State> beam;
    for (State& state : states) {
      if (best_ && state.distance >= best_->distance) continue;
      if (state.unmet.empty() && takes(state.recipe)) {
        best_ = std::move(state);
      } else if (beam.size() < width && seen_.insert(state.recipe.id()).second) {
        beam.push_back(std::move(state));
      }
    }
    return beam;
  }

  bool takes(const Case& recipe) const {
    return is_valid(recipe) && !obstacle(*manifest_, recipe, arch_);
  }

  // Where one dimension had to grow, others give way.
  Case within_budget(Case recipe) const {
    const double budget = std::max(4 * wanted_->byte_count(), 32e6);
    while (recipe.byte_count() > budget) {
      std::optional<Case> smallest;
      for (const Dimension& dimension : recipe.op->dimensions) {
        const std::int64_t half = (recipe.integer(dimension.name) + 1) / 2;
        const Case trial = settings_.with(recipe, dimension.name, half);
        if (takes(trial) && trial.byte_count() < smallest.value_or(recipe).byte_count())
          smallest = trial;
      }
      if (!smallest) break;
      recipe = *smallest;
    }
    return recipe;
  }

  const Manifest* manifest_;
  const Case* wanted_;
  int arch_;
  CaseSettings settings_;
  std::vector<Condition> conditions_;
  std::set<std::string> seen_;
  std::optional<State> best_;
};

bool grids_fit(const Manifest& manifest, const Case& recipe, int arch) {
  const Scope scope(manifest, recipe, arch);
  return std::ranges::all_of(
      plan_launches(scope, [](std::string_view) { return 0; }), [](const PlannedLaunch& planned) {
        const Dim3 grid = planned.launch.grid;
        return grid.x <= largest_grid.x && grid.y <= largest_grid.y && grid.z <= largest_grid.z;
      });
}

// A periodic case is there to pass a limit of 32-bit offsets. Where one dimension had to shrink,
// another grows.
std::optional<Case> grown_to(std::int64_t wanted_size, const Case& found, const Manifest& manifest,
                             int arch) {
  const std::int64_t size = std::max<std::int64_t>(largest_tensor(found), 1);
  for (const std::string& name :
       joined(repeatable_dimensions(*found.op), names_of(found.op->dimensions))) {
    Case grown = found;
    grown.values[name] = found.integer(name) * ((wanted_size + size - 1) / size);
    if (is_valid(grown) && largest_tensor(grown) >= wanted_size &&
        !obstacle(manifest, grown, arch) && grids_fit(manifest, grown, arch))
      return grown;
  }
  return std::nullopt;
}

Case as_large_as(const Case& wanted, Case found, const Manifest& manifest, int arch) {
  const std::int64_t wanted_size = largest_tensor(wanted);
  const std::int64_t limit = offset_limit_for(wanted_size);
  if (!is_periodic(wanted) || wanted_size <= limit) return found;
  // In rows whose length divides 2^32, an offset that wraps gives right values in a wrong row.
  const std::string& width = found.op->dimensions.back().name;
  if (limit == unsigned_offset_limit && found.integer(width) != wanted.integer(width) &&
      std::has_single_bit(static_cast<std::uint64_t>(found.integer(width)))) {
    Case narrower = found;
    narrower.values[width] = found.integer(width) / 4 * 3;
    if (std::optional<Case> grown = grown_to(wanted_size, narrower, manifest, arch))
      return *std::move(grown);
  }
  if (largest_tensor(found) > (limit + wanted_size) / 2) return found;
  return grown_to(wanted_size, found, manifest, arch).value_or(found);
}

}  // namespace

std::optional<std::string> obstacle(const Manifest& manifest, const Case& recipe, int arch) {
  if (!lists(manifest.dtypes, recipe.dtype))
    return "the kernel has no " + name_of(recipe.dtype) + " form";
  const Case accepted = as_accepted(manifest, recipe);
  if (accepted.offset_pointers != recipe.offset_pointers)
    return "the kernel takes aligned pointers only";
  if (accepted.padded != recipe.padded) return "the manifest asks for no stride";
  if (accepted.index_dtype != recipe.index_dtype) {
    return fmt::format("the kernel takes no {} indices", name_of(recipe.index_dtype));
  }
  if (accepted.source_dtype != recipe.source_dtype) {
    return fmt::format("the kernel takes no {} source", name_of(recipe.source_dtype));
  }
  if (accepted.values != recipe.values || accepted.optional_inputs != recipe.optional_inputs) {
    return fmt::format("the manifest does not name {}", fmt::join(manifest.unheard_of, " or "));
  }
  const Scope scope(manifest, recipe, arch);
  if (!scope.meets(manifest.requirement))
    return "the kernel requires " + manifest.requirement.text();
  for (const auto& [name, held] : manifest.tensor_dtypes) {
    const DType own = recipe.dtype_of(*manifest.find_operand(name));
    if (!holds_all_of(held, own)) {
      return fmt::format("the kernel holds '{}' in {}, which is not as wide as {}", name,
                         name_of(held), name_of(own));
    }
  }
  try {
    plan_scratch(scope);
    plan_launches(scope, [](std::string_view) { return 0; });
  } catch (const ArithmeticError& error) {
    return error.what();
  }
  return std::nullopt;
}

Case nearest_case(const Manifest& manifest, const Case& wanted, int arch) {
  Case start = as_accepted(manifest, wanted);
  if (start.padded) {
    const auto has_gaps = [&](const Case& recipe) {
      return !is_periodic(recipe) && is_valid(recipe) && !obstacle(manifest, recipe, arch) &&
             !Scope(manifest, recipe, arch).strides().empty();
    };
    // Gaps may meet a condition on strides that the dense case does not.
    if (has_gaps(start)) return start;
    start.padded = false;
    Case found = nearest_case(manifest, start, arch);
    found.padded = true;
    found.padded = has_gaps(found);
    return found;
  }
  const std::optional<std::string> reason = obstacle(manifest, start, arch);
  if (!reason && is_valid(start)) return as_large_as(wanted, start, manifest, arch);
  if (std::optional<Case> found = Search(manifest, start, arch).run())
    return as_large_as(wanted, *std::move(found), manifest, arch);
  throw Unsupported(reason.value_or("the kernel takes no case like this one"));
}

}  // namespace halfcheck
