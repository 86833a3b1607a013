#pragma once

#include "ops/input_builder.hpp"

// What attention, its gradient and paged attention share.
namespace halfcheck {

inline Attribute attention_scale() {
  return {"scale", Attribute::Kind::real, {}, {}, "has(scale) ? scale : 1 / sqrt(max(dim, 1))"};
}

// Puts lines for `group` and `factor` before the others.
inline formula::Formula attention_formula(const std::vector<std::string>& lines) {
  return formula::Formula(joined({"group = heads // maximum(kv_heads, 1)",
                                  "factor = rsqrt(maximum(dim, 1)) if scale is None else scale"},
                                 lines));
}

void check_head_groups(const Case& recipe);

// Patterns named "attention_NAME", which fill their inputs from attention's pattern NAME.
std::vector<Pattern> borrowed_patterns(const std::vector<std::string>& names,
                                       void (*fill)(InputBuilder&, const Case& forward));

}  // namespace halfcheck
