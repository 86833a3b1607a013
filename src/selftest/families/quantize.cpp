#include "selftest/families/families.hpp"
#include "selftest/families/scale_layout.hpp"
#include "selftest/tweaks.hpp"

namespace halfcheck {
namespace {

enum class Amax : std::uint8_t {
  right,
  signed_values,
  first_lost,
  last_lost,
  lost_past_1024,
  nan_skipped,
  carried_over,  // From the group before.
};

enum class Quotient : std::uint8_t { divided, by_reciprocal, by_inverse_of_amax };

enum class Slip : std::uint8_t {
  none,
  // In the scale.
  inverse_stored,
  scales_transposed,
  largest_code_wrong,
  min_amax_ignored,
  min_amax_added,
  scale_ub_ignored,
  rounding_flag_ignored,
  exponent_to_nearest,
  exponent_wraps,
  scale_truncated,
  scale_unclamped,
  swizzle_ignored,
  // In the codes.
  zero_unguarded,
  codes_unclamped,
  scale_not_rounded,
  global_scale_lost,
  pairs_swapped,
};

struct Switches {
  Arithmetic math;  // Its store is that of the codes.
  Amax amax = Amax::right;
  Quotient quotient = Quotient::divided;
  Slip slip = Slip::none;
  bool scales_by_reciprocal = false;  // amax * (1 / largest)
  Narrow narrow_scale = Narrow::none;
  Narrow narrow_quotient = Narrow::none;
  Store scale_store = Store::nearest;
};

// What is stored for a group, and what its elements are divided by.
struct Scale {
  float stored;
  float divisor;
};

class Quantiser {
 public:
  Quantiser(const Problem& problem, const Switches& switches)
      : problem_(problem),
        on_(switches),
        machine_(switches.math, problem),
        scale_type_(problem.output_type("scale")),
        largest_(static_cast<float>(largest_value(problem.output_type().dtype))) {}

  Tensors run() {
    const std::int64_t rows = problem_.integer("rows");
    const std::int64_t length = group_length();
    const std::int64_t groups = problem_.integer("cols") / length;
    const bool is_swizzled = is_set("swizzled") && !slips(Slip::swizzle_ignored);
    Floats values = machine_.load("x");
    Floats scales(scale_type_.element_count());
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t group = 0; group < groups; ++group) {
        const std::span x(&values[(row * groups + group) * length], length);
        measure(x);
        const Scale scale = find_scale();
        scales[slips(Slip::scales_transposed) ? group * rows + row
                                              : scale_place(row, group, groups, is_swizzled)] =
            scale.stored;
        divide(x, scale.divisor);
      }
    }
    return {{"out", machine_.store(values)},
            {"scale", Machine({.store = on_.scale_store}, problem_).store("scale", scales)}};
  }

 private:
  bool slips(Slip slip) const { return on_.slip == slip; }
  bool is_set(std::string_view flag) const { return problem_.has(flag) && problem_.flag(flag); }
  float scalar(std::string_view input, float otherwise) const {
    return problem_.has(input) ? static_cast<float>(problem_.input(input).at(0)) : otherwise;
  }

  std::int64_t group_length() const {
    if (scale_type_.dtype != DType::f32) return scale_type_.dtype == DType::e8m0 ? 32 : 16;
    return problem_.integer(problem_.has("group") ? "group" : "cols");
  }

  void measure(FloatSpan x) {
    if (on_.amax != Amax::carried_over) amax_ = 0;
    if (on_.amax == Amax::first_lost) x = x.subspan(1);
    if (on_.amax == Amax::last_lost) x = x.first(x.size() - 1);
    if (on_.amax == Amax::lost_past_1024) x = x.first(std::min<std::size_t>(x.size(), 1024));
    for (const float value : x) {
      const float size = on_.amax == Amax::signed_values ? value : std::abs(value);
      if (size > amax_ || (std::isnan(size) && on_.amax != Amax::nan_skipped)) amax_ = size;
    }
  }

  float ratio() const {
    const float largest = slips(Slip::largest_code_wrong) ? largest_ + 1 : largest_;
    const float exact =
        on_.scales_by_reciprocal ? amax_ * (1 / largest) : machine_.divide(amax_, largest);
    return machine_.narrow(exact, on_.narrow_scale);
  }

  static int exponent_above(float x) {
    const int below = std::ilogb(x);
    return below + (x > std::ldexp(1.0F, below) ? 1 : 0);
  }

  Scale find_scale() {
    if (scale_type_.dtype == DType::e8m0) return mx_scale();
    return scale_type_.dtype == DType::e4m3 ? nvfp4_scale() : f32_scale();
  }

  Scale f32_scale() {
    if (!slips(Slip::scale_ub_ignored) && amax_ > bound_) amax_ = bound_;
    if (slips(Slip::min_amax_added)) amax_ += min_amax_;
    if (!slips(Slip::min_amax_ignored) && amax_ < min_amax_) amax_ = min_amax_;
    float scale = ratio();
    if (is_power_of_two_ && !slips(Slip::rounding_flag_ignored) && std::isfinite(scale) &&
        scale > 0) {
      const float rounded = std::ldexp(1.0F, exponent_above(scale));
      return {rounded, slips(Slip::scale_not_rounded) ? scale : rounded};
    }
    return {slips(Slip::inverse_stored) ? 1 / scale : scale, scale};
  }

  Scale mx_scale() const {
    if (std::isnan(amax_)) return {NAN, 1};
    int exponent = -200;
    if (amax_ > 0 && rounds_up_ && !slips(Slip::rounding_flag_ignored)) {
      if (const float exact = ratio(); exact > 0) exponent = exponent_above(exact);
    } else if (amax_ > 0) {
      const float probe = slips(Slip::exponent_to_nearest) ? amax_ / 0.75F : amax_;
      exponent =
          std::ilogb(probe) - std::ilogb(largest_) + (slips(Slip::largest_code_wrong) ? 1 : 0);
    }
    exponent = slips(Slip::exponent_wraps) && amax_ > 0 ? (exponent + 383) % 256 - 127
                                                        : std::clamp(exponent, -127, 127);
    const float scale = std::ldexp(1.0F, exponent);
    return {scale, slips(Slip::scale_not_rounded) ? amax_ / largest_ : scale};
  }

  Scale nvfp4_scale() const {
    const float exact = ratio() * global_;
    const auto stored = static_cast<float>(
        round_to(exact, formats::e4m3,
                 {slips(Slip::scale_truncated) ? Rounding::toward_zero : Rounding::nearest_even,
                  slips(Slip::scale_unclamped) ? Overflow::standard : Overflow::saturate}));
    const float used = slips(Slip::scale_not_rounded) ? exact : stored;
    return {stored, slips(Slip::global_scale_lost) ? used : used * (1 / global_)};
  }

  void divide(std::span<float> x, float divisor) const {
    if (divisor == 0 && !slips(Slip::zero_unguarded)) return (void)std::ranges::fill(x, 0.0F);
    const bool from_amax = on_.quotient == Quotient::by_inverse_of_amax && !is_power_of_two_;
    const float inverse = from_amax ? largest_ / amax_ : machine_.divide(1, divisor);
    for (float& value : x) {
      value = on_.quotient == Quotient::divided ? machine_.divide(value, divisor) : value * inverse;
      value = machine_.narrow(value, on_.narrow_quotient);
      if (!slips(Slip::codes_unclamped)) value = std::clamp(value, -largest_, largest_);
    }
    for (std::size_t i = 1; i < x.size() && slips(Slip::pairs_swapped); i += 2)
      std::swap(x[i - 1], x[i]);
  }

  const Problem& problem_;
  const Switches& on_;
  Machine machine_;
  TensorType scale_type_;
  float largest_;
  float bound_ = scalar("scale_ub", INFINITY);
  float global_ = scalar("global_scale", 1);
  float min_amax_ = problem_.has("min_amax") ? static_cast<float>(problem_.real("min_amax")) : 0;
  bool is_power_of_two_ = is_set("power_of_two");
  bool rounds_up_ = is_set("round_up");
  float amax_ = 0;
};

using enum Fault;
using List = VariantList<Switches>;

Traits in_scale(std::string when = "") { return {.when = std::move(when), .output = "scale"}; }
Traits in_codes(std::string when = "") { return {.when = std::move(when), .output = "out"}; }

// One fault of each kind, for a path that a kernel takes where `when` holds.
void add_path_faults(List& list, const std::string& when) {
  list.faulty("last element not in amax", tail, {.amax = Amax::last_lost}, in_scale(when));
  list.faulty("truncated codes", rounding, {.math = {.store = Store::truncating}}, in_codes(when));
  list.faulty("last column unwritten", tail, {.math = {.store = Store::last_column_unwritten}},
              in_codes(when));
}

List shared_variants(std::string_view op, const std::vector<std::string>& paths) {
  List list(
      op, [](const Problem& problem, const Switches& on) { return Quantiser(problem, on).run(); });
  list.sound("divides", {});
  list.sound("multiplies by reciprocals",
             {.quotient = Quotient::by_reciprocal, .scales_by_reciprocal = true});
  list.sound("fast division", {.math = {.skew = Skew::mixed}});
  for (const std::string& when : joined(paths, {"", "offset", "rows > 264 && cols >= 4096"}))
    add_path_faults(list, when);
  list.faulty("amax without abs", missing_case, {.amax = Amax::signed_values}, in_scale());
  list.faulty("first element not in amax", tail, {.amax = Amax::first_lost}, in_scale());
  list.faulty("amax skips NaN", special_value, {.amax = Amax::nan_skipped}, in_scale());
  list.faulty("amax not reset", missing_case, {.amax = Amax::carried_over}, in_scale());
  list.faulty("wrong largest code", missing_case, {.slip = Slip::largest_code_wrong}, in_scale());
  list.faulty("last scale unwritten", tail, {.scale_store = Store::last_column_unwritten},
              in_scale());
  list.faulty("ties away", rounding, {.math = {.store = Store::ties_away}}, in_codes());
  list.faulty("codes rounded twice", rounding, {.narrow_quotient = Narrow::bf16},
              {.dtypes = {DType::f32, DType::f16}, .output = "out"});
  list.faulty("65,535 rows at most", index_limit,
              {.math = {.store = Store::rows_unwritten_past_65535}}, in_codes());
  return list;
}

List scaled_by_f32(std::string_view op, const std::vector<std::string>& paths) {
  List list = shared_variants(op, joined(paths, {"out_dtype == 'i8'", "out_dtype == 'e5m2'"}));
  list.sound("multiplies by largest / amax", {.quotient = Quotient::by_inverse_of_amax});
  list.faulty("narrow scale", narrow_operand, {.narrow_scale = Narrow::half}, in_scale());
  list.faulty("inverse stored", missing_case, {.slip = Slip::inverse_stored}, in_scale());
  list.faulty("min_amax ignored", missing_case, {.slip = Slip::min_amax_ignored}, in_scale());
  list.faulty("min_amax added", missing_case, {.slip = Slip::min_amax_added}, in_scale());
  list.faulty("scale_ub ignored", missing_case, {.slip = Slip::scale_ub_ignored}, in_scale());
  list.faulty("power_of_two ignored", missing_case, {.slip = Slip::rounding_flag_ignored},
              in_scale());
  list.faulty("codes from the unrounded scale", rounding, {.slip = Slip::scale_not_rounded},
              in_codes());
  list.faulty("zeros divided by zero", special_value, {.slip = Slip::zero_unguarded}, in_codes());
  list.faulty("codes not clamped", overflow, {.slip = Slip::codes_unclamped}, in_codes());
  list.faulty("narrow quotient", narrow_operand, {.narrow_quotient = Narrow::half}, in_codes());
  list.faulty("subnormal codes flushed", special_value, {.math = {.store = Store::flushing}},
              in_codes());
  return list;
}

List scaled_by_block(std::string_view op, const std::vector<std::string>& paths) {
  List list = shared_variants(op, joined(paths, {"swizzled"}));
  list.faulty("scales transposed", missing_case, {.slip = Slip::scales_transposed},
              in_scale("!swizzled"));
  list.faulty("swizzle ignored", missing_case, {.slip = Slip::swizzle_ignored}, in_scale());
  list.faulty("codes from the unrounded scale", rounding, {.slip = Slip::scale_not_rounded},
              in_codes());
  list.faulty("subnormal codes flushed", special_value, {.math = {.store = Store::flushing}},
              in_codes());
  return list;
}

}  // namespace

std::vector<OpVariants> quantize_variants() {
  List token = scaled_by_f32("quantize_per_token", length_bands("cols"));
  token.faulty("amax of 1,024 columns", index_limit, {.amax = Amax::lost_past_1024}, in_scale());

  List group = scaled_by_f32("quantize_per_group", {"group < 128", "group > 128"});
  group.faulty("scales transposed", missing_case, {.slip = Slip::scales_transposed}, in_scale());

  List mx = scaled_by_block("mxfp8_quantize", {"round_up", "out_dtype == 'e5m2'"});
  mx.faulty("round_up ignored", missing_case, {.slip = Slip::rounding_flag_ignored}, in_scale());
  mx.faulty("exponent rounded to nearest", rounding, {.slip = Slip::exponent_to_nearest},
            in_scale());
  mx.faulty("exponent wraps below -127", special_value, {.slip = Slip::exponent_wraps},
            {.dtypes = {DType::f32, DType::bf16}, .output = "scale"});
  mx.faulty("codes not clamped", overflow, {.slip = Slip::codes_unclamped}, in_codes());

  List nvfp4 = scaled_by_block("nvfp4_quantize", {"has(global_scale)", "!has(global_scale)"});
  nvfp4.faulty("truncated scale", rounding, {.slip = Slip::scale_truncated}, in_scale());
  nvfp4.faulty("scale not clamped", overflow, {.slip = Slip::scale_unclamped}, in_scale());
  nvfp4.faulty("narrow amax / 6", narrow_operand, {.narrow_scale = Narrow::bf16}, in_scale());
  nvfp4.faulty("codes without global_scale", missing_case, {.slip = Slip::global_scale_lost},
               in_codes());
  nvfp4.faulty("halves of a byte swapped", missing_case, {.slip = Slip::pairs_swapped}, in_codes());
  nvfp4.faulty("zeros divided by zero", special_value, {.slip = Slip::zero_unguarded}, in_codes());
  return {token.take(), group.take(), mx.take(), nvfp4.take()};
}

}  // namespace halfcheck
