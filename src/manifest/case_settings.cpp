#include "manifest/case_settings.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/periodic.hpp"

namespace halfcheck {
namespace {

constexpr std::int64_t largest_extent = 1LL << 40;

// Numbers beside the present one and the hints, their neighbours among the multiples of each hint
// and power of two, and the powers of two themselves.
std::set<Value> integers_near(std::int64_t present, const std::set<Value>& hints) {
  std::set<std::int64_t> anchors = {std::clamp(present, -largest_extent, largest_extent)};
  std::set<std::int64_t> units = {2, 4, 8, 16, 32, 64, 128, 256};
  for (const Value& hint : hints) {
    if (is_null(hint) || std::holds_alternative<std::string>(hint)) continue;
    if (!(to_real(hint) >= 1 && to_real(hint) <= largest_extent)) continue;
    anchors.insert(std::llround(to_real(hint)));
    units.insert(std::llround(to_real(hint)));
  }
  std::set<Value> found = {0};
  for (const std::int64_t anchor : anchors) {
    for (std::int64_t step = -8; step <= 8; ++step) found.insert(anchor + step);
    for (const std::int64_t unit : units) {
      for (const std::int64_t side : {-1, 0, 1}) found.insert((anchor / unit + side) * unit);
    }
  }
  const auto reach =
      4 * std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(*anchors.rbegin(), 1 << 16));
  for (auto power = static_cast<std::int64_t>(reach); power > 0; power /= 2) found.insert(power);
  return found;
}

std::set<Value> attribute_options(const Attribute& attribute, const Value& present,
                                  const std::set<Value>& hints) {
  std::set<Value> found(attribute.choices.begin(), attribute.choices.end());
  if (attribute.kind == Attribute::Kind::flag) found = {false, true};
  if (attribute.kind == Attribute::Kind::integer) {
    found = integers_near(is_null(present) ? 0 : to_integer(present), hints);
  }
  if (attribute.kind == Attribute::Kind::real) {
    found = {0.0, 1.0};
    for (const Value& hint : hints) {
      if (is_null(hint) || std::holds_alternative<std::string>(hint)) continue;
      for (const double factor : {-1.0, 0.5, 1.0, 2.0}) {
        if (std::isfinite(factor * to_real(hint))) found.insert(factor * to_real(hint));
      }
    }
  }
  found.insert(attribute.fallback);
  return found;
}

std::set<Value> dtype_names(const std::vector<DType>& dtypes) {
  std::set<Value> names;
  for (const DType dtype : dtypes) names.insert(name_of(dtype));
  return names;
}

// An empty tensor shows few faults, so it is the last resort. A larger one shows a little more than
// a smaller one, but growth costs time: q_len == kv_len must not square a long row's work.
double extent_distance(std::int64_t from, std::int64_t to) {
  constexpr double emptied = 64;
  const auto doublings = [to](std::int64_t start) {
    return std::log2((static_cast<double>(to) + 1) / (static_cast<double>(start) + 1));
  };
  if (to < from) return -doublings(from) + (to == 0 ? emptied : 0);
  return 0.99 * doublings(from) + std::max(doublings(std::max(2 * from, roomy_extent)), 0.0);
}

}  // namespace

CaseSettings::CaseSettings(const Manifest& manifest) : manifest_(&manifest) {
  const Op& op = *manifest.op;
  for (const Dimension& dimension : op.dimensions) names_.push_back(dimension.name);
  for (const Attribute& attribute : op.attributes) names_.push_back(attribute.name);
  for (const Operand& input : op.inputs) {
    if (input.optional) names_.push_back(input.name);
  }
  if (manifest.offset_pointers) names_.emplace_back("aligned");
  for (const Expression* reached : manifest.expand(manifest.requirement)) {
    if (std::ranges::count(reached->names(), "pattern") == 0) continue;
    names_.emplace_back("pattern");
    break;
  }
  if (op.has_role(Role::index)) names_.emplace_back("index_dtype");
  if (op.has_role(Role::source)) names_.emplace_back("source_dtype");
}

std::optional<std::string> CaseSettings::behind(const std::string& name) const {
  std::string setting = manifest_->setting_behind(name);
  if (name == "I") setting = "index_dtype";
  if (name == "S") setting = "source_dtype";
  return std::ranges::count(names_, setting) > 0 ? std::optional(setting) : std::nullopt;
}

std::set<Value> CaseSettings::options(const Case& recipe, const std::string& name,
                                      const std::set<Value>& hints) const {
  if (name == "index_dtype") return dtype_names(manifest_->index_dtypes);
  if (name == "source_dtype") return dtype_names(manifest_->source_dtypes);
  if (const Attribute* attribute = recipe.op->find_attribute(name)) {
    return attribute_options(*attribute, get(recipe, name), hints);
  }
  if (name == "pattern" && !recipe.op->has_dimension(name)) {
    std::vector<std::string> all = names_of(recipe.op->patterns);
    std::erase(all, "probe");
    std::erase(all, periodic_pattern().name);
    return {all.begin(), all.end()};
  }
  if (!recipe.op->has_dimension(name)) return {false, true};
  std::set<Value> extents = integers_near(recipe.integer(name), hints);
  std::erase_if(extents, [](const Value& extent) { return to_integer(extent) < 0; });
  return extents;
}

Case CaseSettings::with(Case recipe, const std::string& name, const Value& value) const {
  if (get(recipe, name) == value) return recipe;
  if (recipe.values.contains(name)) {
    recipe.values[name] = value;
    recipe.unfolded.erase(name);
  } else if (name == "aligned") {
    recipe.offset_pointers = !recipe.offset_pointers;
  } else if (name == "pattern") {
    recipe.pattern = to_text(value);
  } else if (name == "index_dtype") {
    recipe.index_dtype = parse_dtype(to_text(value));
  } else if (name == "source_dtype") {
    recipe.source_dtype = parse_dtype(to_text(value));
  } else if (recipe.optional_inputs.erase(name) == 0) {
    recipe.optional_inputs.insert(name);
  }
  return recipe;
}

double CaseSettings::distance(const Case& from, const Case& to) const {
  double total = 0;
  for (const std::string& name : names_) {
    const Value before = get(from, name);
    const Value after = get(to, name);
    if (before == after) continue;
    const Attribute* attribute = from.op->find_attribute(name);
    if (from.op->has_dimension(name)) {
      total += extent_distance(to_integer(before), to_integer(after));
    } else {
      // Among values that are all as far away, the default is the natural one.
      const Value natural = attribute != nullptr ? attribute->fallback : after;
      total += after != (name == "pattern" ? Value(std::string("normal")) : natural) ? 1.125 : 1;
    }
  }
  return total;
}

Value CaseSettings::get(const Case& recipe, const std::string& name) const {
  if (const auto found = recipe.values.find(name); found != recipe.values.end())
    return found->second;
  if (name == "aligned") return !recipe.offset_pointers;
  if (name == "pattern") return recipe.pattern;
  if (name == "index_dtype") return name_of(recipe.index_dtype);
  if (name == "source_dtype") return name_of(recipe.source_dtype);
  return recipe.has(name);
}

}  // namespace halfcheck
