#include "ops/declared/derived_cases.hpp"
#include "ops/families/families.hpp"
#include "support/errors.hpp"

namespace halfcheck {

std::vector<Op> fused_norm_ops() {
  const std::vector<std::string> rows = {"*rows", "cols"};
  return {with_cases_on_demand(
      {
          .name = "add_rms_norm",
          .meaning = "Adds x to residual in place, and gives the sum's rms_norm.",
          .baseline =
              "That formula in f32. The sum may be rounded to the dtype before it is normalised, "
              "and the normalised value before the weight multiplies it.",
          .dimensions = {{"rows", 8}, {"cols", 1024}},
          .inputs = {{"x", rows},
                     {"residual", rows},
                     {.name = "weight", .shape = {"cols"}, .optional = true}},
          .attributes = {{"eps", Attribute::Kind::real, 1e-5}},
          .outputs = {{"out", rows}, {"residual", rows}, {"rstd", {"*rows"}, DType::f32, true}},
          .check_case =
              [](const Case& recipe) {
                if (recipe.real("eps") < 0) throw InputError("eps must not be negative");
              },
          .formula = formula::Formula(
              {"total = cast(x + residual, dtype)", "rstd = rsqrt(mean(total * total, -1) + eps)",
               "normalised = total * rstd",
               "out = normalised if weight is None else cast(normalised, dtype) * weight",
               "residual = total"}),
      },
      {.options = {"eps=1e-6", "eps=0.3"}})};
}

}  // namespace halfcheck
