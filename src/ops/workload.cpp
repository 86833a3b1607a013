#include "ops/workload.hpp"

#include <algorithm>

namespace halfcheck {

std::int64_t summed_length(const Case& recipe) {
  const Op& op = *recipe.op;
  for (const std::string name : {"k", "kv_len", "n", "dim"}) {
    const auto shows_it = [&](const std::string& extent) {
      return extent == name || folded_name(extent) == name;
    };
    if (op.has_dimension(name) && std::ranges::none_of(op.output.shape, shows_it))
      return recipe.integer(name);
  }
  return op.has_dimension("cols") && !op.has_dimension("n") ? recipe.integer("cols") : 0;
}

double multiply_adds(const Case& recipe) {
  const double products = recipe.op->has_dimension("kv_len") ? 2
                          : recipe.op->has_dimension("k")    ? 1
                                                             : 0;
  const double share = recipe.has("is_causal") && recipe.flag("is_causal") ? 0.5 : 1;
  return products * share * static_cast<double>(recipe.output_type().element_count()) *
         static_cast<double>(summed_length(recipe));
}

}  // namespace halfcheck
