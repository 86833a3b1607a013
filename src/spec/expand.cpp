#include "spec/expand.hpp"

#include "ops/contract_cases.hpp"
#include "support/errors.hpp"

namespace halfcheck {
namespace {

Case with_values(Case recipe, const Values& values) {
  for (const auto& [name, value] : values) recipe.set(name, value);
  recipe.validate();
  return recipe;
}

// A case keeps its own extents in the dimensions that the user left open, unless they would then
// multiply into something larger than either the user or the case asked for.
Case reshaped(const Case& standard, const Values& pinned) {
  Case typical = standard;
  for (const Dimension& dimension : standard.op->dimensions) {
    typical.values[dimension.name] = dimension.typical;
  }
  try {
    Case own = with_values(standard, pinned);
    for (const auto& [name, value] : pinned) typical.set(name, value);
    if (own.byte_count() <= std::max(standard.byte_count(), typical.byte_count())) return own;
  } catch (const InputError&) {
    return with_values(typical, pinned);
  }
  return with_values(typical, pinned);
}

void add_pinned(const std::vector<Case>& standard, const Values& pinned,
                std::vector<WantedCase>& cases) {
  const std::size_t before = cases.size();
  std::string first_objection;
  for (const Case& recipe : standard) {
    // A standard case may rule out what the user asked for, as sample weights rule out mode=max.
    try {
      WantedCase& added = cases.emplace_back(WantedCase{reshaped(recipe, pinned), {}});
      for (const auto& entry : pinned)
        added.pinned[entry.first] = added.recipe.values.at(entry.first);
    } catch (const InputError& error) {
      if (first_objection.empty()) first_objection = error.what();
    }
  }
  if (cases.size() == before) throw InputError(first_objection);
}

}  // namespace

std::vector<WantedCase> expand(const Check& check, DType dtype) {
  const std::vector<Case> standard =
      with_contract_cases(standard_cases(*check.op, dtype, check.size, check.seed), check.contract);
  std::vector<WantedCase> cases;
  for (Values pinned : check.shapes.empty() ? std::vector<Values>(1) : check.shapes) {
    pinned.insert(check.attributes.begin(), check.attributes.end());
    if (pinned.empty()) {
      for (const Case& recipe : standard) cases.push_back({recipe, {}});
    } else {
      add_pinned(standard, pinned, cases);
    }
  }
  return cases;
}

}  // namespace halfcheck
