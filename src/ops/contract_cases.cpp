#include "ops/contract_cases.hpp"

#include <algorithm>
#include <set>

#include "inputs/random.hpp"
#include "ops/common/contract_patterns.hpp"
#include "ops/workload.hpp"

namespace halfcheck {
namespace {

bool is_loosened(const Op& op, DType dtype, const Contract& contract) {
  if (contract.accumulator_format() != formats::f32) return true;
  const FloatFormat* format = info(dtype).format;
  const bool has_products =
      std::ranges::count(op.inputs, ElementType(Role::value), &Operand::type) > 1;
  return has_products && format != nullptr &&
         format->fraction_bits > contract.operand_format().fraction_bits;
}

// Larger cases hunt 32-bit offsets, with patterns that fill only what is read.
bool is_filled_whole(const Case& recipe) { return recipe.byte_count() <= 1 << 28; }

bool is_light(const Case& recipe) {
  return recipe.byte_count() <= 1 << 21 && multiply_adds(recipe) <= 1 << 22;
}

}  // namespace

// Each shape gets the first pattern. A light case brings one more, chosen by its id alone, so that
// other cases may join the list without changing it.
std::vector<Case> with_contract_cases(std::vector<Case> standard, const Contract& contract) {
  if (standard.empty()) return standard;
  const Op& op = *standard.front().op;
  if (!is_loosened(op, standard.front().dtype, contract)) return standard;
  std::vector<std::string_view> patterns = contract_pattern_names(contract);
  std::erase_if(patterns, [&](std::string_view name) {
    return std::ranges::count(op.patterns, name, &Pattern::name) == 0;
  });
  if (patterns.empty()) return standard;

  std::vector<Case> added;
  std::set<std::string> ids;
  const auto add = [&](Case recipe, std::string_view pattern) {
    recipe.pattern = pattern;
    if (ids.insert(recipe.id()).second) added.push_back(std::move(recipe));
  };
  for (const Case& recipe : standard) {
    if (recipe.output_type().element_count() == 0 || !is_filled_whole(recipe)) continue;
    add(recipe, patterns.front());
    if (patterns.size() == 1 || !is_light(recipe)) continue;
    const Draw draw = Random(0).stream(recipe.id()).at(0);
    add(recipe, patterns[1 + draw.below(std::ssize(patterns) - 1)]);
  }
  return joined(std::move(standard), added);
}

}  // namespace halfcheck
