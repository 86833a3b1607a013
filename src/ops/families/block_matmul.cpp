#include "ops/case_list.hpp"
#include "ops/common/block_scales.hpp"
#include "ops/declared/derived_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

// Only the first row of a and the last of b, so that a leak into the other outputs shows.
void fill_nan_scales(InputBuilder& in) {
  if (Tensor& of_a = in.tensor("scale_a"); of_a.size() > 0) of_a.set(0, NAN);
  if (Tensor& of_b = in.tensor("scale_b"); of_b.size() > 0 && !in.problem().flag("swizzled"))
    of_b.set(of_b.size() - 1, NAN);
}

// a's scales are near the top of their range, and b's near the bottom. An e8m0 stops where a scaled
// factor would leave f32's range.
void fill_far_scales(InputBuilder& in) {
  const bool is_mx = in.tensor("scale_a").dtype() == DType::e8m0;
  const auto spread = [](const Cell& cell) { return 1 + 3 * cell.draw().uniform(); };
  in.fill("scale_a", [&](const Cell& cell) { return (is_mx ? 0x1p100 : 112) * spread(cell); });
  in.fill("scale_b", [&](const Cell& cell) { return (is_mx ? 0x1p-100 : 0x1p-8) * spread(cell); });
}

Op block_matmul(Op op, const std::string& length, DType scale_type) {
  op.baseline =
      "Products formed and added in f32. The scales multiply the factors, or each "
      "block's dot product.";
  op.dimensions = {{"m", 64}, {"k", 256}, {"n", 64}};
  op.inputs = joined(op.inputs, {{"scale_a", scale_shape("m", "k / " + length), scale_type},
                                 {"scale_b", scale_shape("n", "k / " + length), scale_type}});
  op.attributes = {
      {"out_dtype", Attribute::Kind::choice, std::string("bf16"), {"f32", "f16", "bf16"}},
      swizzled_flag};
  op.outputs = {{"out", {"m", "n"}, NamedBy{"out_dtype"}}};
  op.check_case = [=](const Case& recipe) { require_whole_blocks(recipe, "k", length); };
  const bool has_alpha = op.find_input("alpha") != nullptr;
  op.formula = formula::Formula(
      {"blocks = k // " + length, "of_a = " + unswizzled("scale_a", "m", "blocks"),
       "of_b = " + unswizzled("scale_b", "n", "blocks"),
       "left = a * repeat_interleave(of_a, " + length + ", -1)",
       "right = b * repeat_interleave(of_b, " + length + ", -1)",
       has_alpha ? "out = (left @ transpose(right)) * alpha" : "out = left @ transpose(right)"});
  op.patterns = {{"nan_scales", fill_nan_scales}, {"far_scales", fill_far_scales}};
  op.cases = [](CaseList& list) {
    for (const char* pattern : {"nan_scales", "far_scales"}) {
      for (const char* option : {"", "swizzled=true"})
        list.standard(pattern, "m=19,k=160,n=21,{}", option);
    }
  };
  // The hardware ignores a scale's sign, and may read the padding of swizzled ones.
  const Distribution positive = uniform_between(0.25, 8);
  CaseHints hints{.values = {{"scale_a", positive}, {"scale_b", positive}}};
  if (has_alpha) hints.values["alpha"] = positive;
  return with_cases_on_demand(std::move(op), hints);
}

}  // namespace

std::vector<Op> block_matmul_ops() {
  return {
      block_matmul(
          {.name = "mxfp8_matmul",
           .meaning = "a times b transposed, where each 32 elements of a row share an e8m0 scale.",
           .dtypes = {DType::e4m3, DType::e5m2},
           .inputs = {{"a", {"m", "k"}}, {"b", {"n", "k"}}}},
          "32", DType::e8m0),
      block_matmul({.name = "nvfp4_matmul",
                    .meaning = "a times b transposed, times alpha, where each 16 elements of a row "
                               "share an e4m3 scale.",
                    .dtypes = {DType::e2m1},
                    .inputs = {{"a", {"m", "k"}, DType::e2m1},
                               {"b", {"n", "k"}, DType::e2m1},
                               {"alpha", {"1"}, DType::f32}}},
                   "16", DType::e4m3)};
}

}  // namespace halfcheck
