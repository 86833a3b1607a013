#include "run/memory.hpp"

#include "run/periodic_trial.hpp"
#include "support/memory_limit.hpp"

namespace halfcheck {

double memory_estimate(const Case& recipe) { return copies_of_a_tensor * recipe.byte_count(); }

std::optional<std::string> too_big_for_memory(const Case& recipe) {
  const std::optional<std::string> shortfall = memory_shortfall(memory_estimate(recipe));
  return shortfall ? std::optional(recipe.id() + " " + *shortfall) : std::nullopt;
}

double memory_estimate(const Case& recipe, const Subject& subject) {
  constexpr double usual_for_a_part = 1 << 27;
  return runs_in_part(recipe, subject) ? usual_for_a_part : memory_estimate(recipe);
}

std::optional<std::string> too_big_for_memory(const Case& recipe, const Subject& subject) {
  return runs_in_part(recipe, subject) ? std::nullopt : too_big_for_memory(recipe);
}

}  // namespace halfcheck
