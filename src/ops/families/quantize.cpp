#include "inputs/values.hpp"
#include "ops/case_list.hpp"
#include "ops/common/block_scales.hpp"
#include "ops/declared/derived_cases.hpp"
#include "ops/families/families.hpp"

namespace halfcheck {
namespace {

using Lines = std::vector<std::string>;
using enum Attribute::Kind;

// `length` is an expression for how many elements share a scale. `lines` go from each group's
// largest magnitude, `peak`, to the output `scale` and to the group's `divisor`.
Op quantiser(Op op, const std::string& length, const Lines& lines, const CaseHints& hints) {
  const std::string type = op.find_attribute("out_dtype") != nullptr ? "out_dtype" : "e2m1";
  const Lines first = {fmt::format("groups = cols // {}", length),
                       fmt::format("largest = finfo({}).max", type),
                       fmt::format("grouped = reshape(x, rows, groups, {})", length),
                       "peak = amax(abs(grouped), -1, keepdim=False)"};
  const Lines last = {
      "quotient = where(divisor[..., None] == 0, 0, grouped / divisor[..., None])",
      fmt::format("codes = cast(clamp(quotient, -largest, largest), {})", type),
      "out = reshape(where(peak[..., None] < inf, codes, unspecified), rows, cols)"};
  op.formula.emplace(joined(joined(first, lines), last));
  op.baseline =
      "That formula in f32. The codes follow the kernel's own scale, which it may invert.";
  op.dimensions = {{"rows", 8}, {"cols", 1024}};
  op.inputs = joined({{"x", {"*rows", "cols"}}}, op.inputs);
  op.check_case = [length](const Case& recipe) { require_whole_blocks(recipe, "cols", length); };
  return with_cases_on_demand(std::move(op), hints);
}

Op with_f32_scales(Op op, const std::string& length, const std::vector<std::string>& options) {
  op.inputs = {{"scale_ub", {"1"}, DType::f32, true}};
  op.attributes =
      joined(op.attributes, {{"out_dtype", choice, std::string("e4m3"), {"e4m3", "e5m2", "i8"}},
                             {"min_amax", real, 0.0},
                             {"power_of_two", flag, false}});
  op.outputs = {{"out", {"*rows", "cols"}, NamedBy{"out_dtype"}},
                {"scale", {"*rows", "cols / max(" + length + ", 1)"}, DType::f32}};
  return quantiser(
      std::move(op), length,
      {"bounded = peak if scale_ub is None else minimum(peak, scale_ub)",
       "ratio = maximum(bounded, min_amax) / largest",
       "scale = exp2(ceil(log2(ratio))) if power_of_two else ratio", "divisor = scale"},
      {.values = {{"scale_ub", uniform_between(1, 3)}},
       .options = joined(options, {"min_amax=0.002"})});
}

// From `block_scale`, which is [rows, groups], to the output `scale`, and back to `stored`.
Lines laid_out() {
  return {"down = (rows + 127) // 128",
          "across = (groups + 3) // 4",
          "known = where(peak == inf, unspecified, block_scale)",
          "wide = cat([known, zeros(rows, 4 * across - groups) + unspecified], 1)",
          "padded = cat([wide, zeros(128 * down - rows, 4 * across) + unspecified], 0)",
          "tiles = permute(reshape(padded, down, 4, 32, across, 4), 0, 3, 2, 1, 4)",
          "scale = reshape(tiles, 128 * down, 4 * across) if swizzled else known",
          "stored = " + unswizzled("scale", "rows", "groups")};
}

// The blocks' largest magnitudes go through each binade of the dtype. They lie on and just below a
// power of two, and on and just above 1.75 times one, where the two rules for the scale step.
double binades(const Cell& cell) {
  const std::int64_t block = cell.index / 32;
  const int least = std::ilogb(cell.format.min_subnormal());
  const auto binade = static_cast<int>(block / 4 % (std::ilogb(cell.format.max()) - least + 1));
  const double step = (block % 4 < 2 ? 1 : 1.75) * power_of_two(least + binade);
  const double peak =
      neighbour(step, block % 2 == 0 ? 0 : static_cast<int>(block % 4) - 2, cell.format);
  return cell.draw().sign() * peak *
         (cell.index % 32 == block % 32 ? 1 : cell.draw().uniform() / 2);
}

Op mxfp8_quantize() {
  const Lines scale = {
      "top = 8 if out_dtype == 'e4m3' else 15",
      "exponent = ceil(log2(peak / largest)) if round_up else floor(log2(peak)) - top",
      "block_scale = exp2(clamp(exponent, -127, 127))"};
  return quantiser(
      {.name = "mxfp8_quantize",
       .meaning = "OCP's MXFP8: each 32 elements share a power of two that puts their largest in "
                  "fp8's top binade, or with round_up, as in cuBLAS, the least that clips none.",
       .attributes = {{"out_dtype", choice, std::string("e4m3"), {"e4m3", "e5m2"}},
                      {"round_up", flag, false},
                      swizzled_flag},
       .outputs = {{"out", {"*rows", "cols"}, NamedBy{"out_dtype"}},
                   {"scale", scale_shape("rows", "cols / 32"), DType::e8m0}},
       .patterns = {{"binades", [](InputBuilder& in) { in.fill("x", binades); }}},
       .cases =
           [](CaseList& list) {
             for (const char* option : {"", "round_up=true", "out_dtype=e5m2"})
               list.standard("binades", "rows=72,cols=512,{}", option);
           }},
      "32", joined(joined(scale, laid_out()), {"divisor = stored"}), {});
}

Op nvfp4_quantize() {
  const Lines scale = {"factor = 1 if global_scale is None else global_scale",
                       "block_scale = cast(minimum(peak / largest * factor, 448), e4m3)"};
  return quantiser(
      {.name = "nvfp4_quantize",
       .meaning =
           "NVIDIA's NVFP4: each 16 elements share an e4m3 scale, their largest magnitude / 6 "
           "* global_scale. A value is its e2m1 code * scale / global_scale.",
       .inputs = {{"global_scale", {"1"}, DType::f32, true}},
       .attributes = {swizzled_flag},
       .outputs = {{"out", {"*rows", "cols"}, DType::e2m1},
                   {"scale", scale_shape("rows", "cols / 16"), DType::e4m3}}},
      "16", joined(joined(scale, laid_out()), {"divisor = stored / factor"}),
      {.values = {{"global_scale", uniform_between(2, 200)}}});
}

}  // namespace

std::vector<Op> quantize_ops() {
  return {
      with_f32_scales({.name = "quantize_per_token",
                       .meaning = "Each row's scale is its largest magnitude over out_dtype's "
                                  "largest value, and its codes are x / scale. That magnitude "
                                  "is first held to at most scale_ub and at least min_amax."},
                      "cols", {}),
      with_f32_scales({.name = "quantize_per_group",
                       .meaning = "As quantize_per_token, with a scale for each `group` columns.",
                       .attributes = {{"group", integer, std::int64_t{128}}},
                       .cases =
                           [](CaseList& list) {
                             list.standard("normal", "rows=65539,cols=4,group=4");
                             list.standard("maximum_peak", "rows=9,cols=120,group=20");
                           }},
                      "group", {"group=32", "group=512"}),
      mxfp8_quantize(), nvfp4_quantize()};
}

}  // namespace halfcheck
