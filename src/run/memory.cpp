#include "run/memory.hpp"

#include "support/memory_limit.hpp"

namespace halfcheck {

double memory_estimate(const Case& recipe) { return copies_of_a_tensor * recipe.byte_count(); }

std::optional<std::string> too_big_for_memory(const Case& recipe) {
  const std::optional<std::string> shortfall = memory_shortfall(memory_estimate(recipe));
  return shortfall ? std::optional(recipe.id() + " " + *shortfall) : std::nullopt;
}

}  // namespace halfcheck
