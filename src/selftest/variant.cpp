#include "selftest/variant.hpp"

#include <array>

#include "selftest/families/families.hpp"
#include "support/expression.hpp"

namespace halfcheck {
namespace {

std::optional<Value> condition_value(const Case& recipe, std::string_view name) {
  if (const auto found = recipe.values.find(name); found != recipe.values.end()) {
    return found->second;
  }
  if (name == "offset") return recipe.offset_pointers;
  if (name == "index") return name_of(recipe.index_dtype);
  if (name == "from") return name_of(recipe.source_dtype);
  return recipe.kernel_value(name);
}

}  // namespace

std::string name_of(Fault fault) {
  static constexpr std::array names = {
      "sound",          "narrow sum", "overflow",    "cancellation", "rounding",   "special value",
      "narrow operand", "tail",       "index limit", "missing case", "permutation"};
  return names.at(static_cast<std::size_t>(fault));
}

bool Variant::applies_to(DType dtype) const {
  return traits.dtypes.empty() || std::ranges::count(traits.dtypes, dtype) > 0;
}

bool Variant::acts_in(const Case& recipe) const {
  if (traits.when.empty()) return true;
  const auto look_up = [&](std::string_view word) { return condition_value(recipe, word); };
  return Expression(traits.when).holds(look_up);
}

std::string both(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return a + b;
  const auto enclosed = [](const std::string& x) {
    return x.find_first_of("|?") == std::string::npos ? x : "(" + x + ")";
  };
  return enclosed(a) + " && " + enclosed(b);
}

const std::vector<OpVariants>& all_variants() {
  static const std::vector<OpVariants> listed = [] {
    std::vector<OpVariants> all;
    for (const auto family : variant_families) std::ranges::move(family(), std::back_inserter(all));
    std::ranges::sort(all, {}, &OpVariants::op);
    return all;
  }();
  return listed;
}

std::vector<DType> VariantSubject::dtypes(const Op& op) const {
  return variant_.traits.dtypes.empty() ? op.dtypes : variant_.traits.dtypes;
}

}  // namespace halfcheck
