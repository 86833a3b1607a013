#include "selftest/families/elementwise.hpp"
#include "selftest/families/families.hpp"

namespace halfcheck {
namespace {

using enum DType;
using enum Fault;
using L = const Lane&;

const Traits wide = {{f32, f16, bf16}};

float half(L l, float x) { return l.m.narrow(x, Narrow::half); }
float logistic(L l) { return l.m.divide(1, 1 + l.m.exp(-l.x)); }
float truth(bool holds) { return holds ? 1 : 0; }
std::int32_t bits(float x) { return std::bit_cast<std::int32_t>(x); }

template <class Compare>
OpVariants comparison_variants(std::string_view op) {
  ElementVariants list(op, [](L l) { return truth(Compare()(l.x, l.y)); });
  list.faulty_form("bits compared", special_value,
                   [](L l) { return truth(Compare()(bits(l.x), bits(l.y))); });
  list.faulty_form("NaN ordered", special_value,
                   [](L l) { return truth(Compare()(l.x, l.y) != std::isunordered(l.x, l.y)); });
  list.faulty("flushed inputs", special_value, {{.flushes_inputs = true}});
  list.add(only(product_faults(), {"tf32 operands", "bf16 operands", "f16 operands"}));
  return list.take();
}

template <class Operation>
OpVariants correctly_rounded_variants(std::string_view op) {
  ElementVariants list(op, [](L l) { return Operation()(l.x, l.y); });
  list.sound("saturating fp8", {{.store = Store::saturating}}, {{e4m3, e5m2}});
  list.add_precision_faults();
  list.faulty("ties away from zero", rounding, {{.store = Store::ties_away}},
              {{f16, bf16, e4m3, e5m2}});
  list.faulty("unsigned zero", special_value, {{.store = Store::unsigned_zero}});
  list.faulty("flushed inputs", special_value, {{.flushes_inputs = true}});
  list.faulty("flushing store", special_value, {{.store = Store::flushing}});
  list.faulty("saturating store", special_value, {{.store = Store::saturating}}, wide);
  list.faulty_form("NaN lost", special_value,
                   [](L l) { return std::isnan(l.x) ? l.y : Operation()(l.x, l.y); });
  return list.take();
}

OpVariants div_variants() {
  ElementVariants list("div", [](L l) { return l.m.divide(l.x, l.y); });
  list.sound("__fdividef", {.formula = [](L l) {
               return std::abs(l.y) > 0x1p126F ? l.x * std::copysign(0.0F, l.y) : l.x / l.y;
             }});
  list.sound("by the reciprocal", {.formula = [](L l) { return l.x * l.m.off_by(1 / l.y, 1); }},
             {{f16, e4m3, e5m2}});
  list.add_precision_faults();
  list.faulty_form("narrow reciprocal", narrow_operand,
                   [](L l) { return l.x * l.m.narrow(1 / l.y, Narrow::dtype); },
                   {{f16, bf16, e4m3, e5m2}});
  list.faulty_form("epsilon added", special_value, [](L l) { return l.x / (l.y + 1e-12F); });
  return list.take();
}

// Here x is the gradient.
OpVariants sigmoid_backward_variants() {
  ElementVariants list("sigmoid_backward", [](L l) { return l.x * (1 - l.y) * l.y; });
  list.sound("slope first", {.formula = [](L l) { return l.y * (1 - l.y) * l.x; }});
  list.sound("y first", {.formula = [](L l) { return l.x * l.y * (1 - l.y); }});
  list.add_precision_faults();
  list.faulty_form(
      "narrow slope", narrow_operand, [](L l) { return l.x * half(l, l.y * half(l, 1 - l.y)); },
      wide);
  list.faulty("y - y * y", cancellation, {.formula = [](L l) { return l.x * (l.y - l.y * l.y); }},
              {{f32}});
  return list.take();
}

OpVariants swiglu_variants() {
  ElementVariants list("swiglu", [](L l) { return l.x * logistic(l) * l.y; });
  list.sound_form("product first", [](L l) { return l.m.divide(l.x * l.y, 1 + l.m.exp(-l.x)); });
  list.sound_form("gated y first", [](L l) { return logistic(l) * l.y * l.x; });
  list.sound("unfused", {.formula = [](L l) { return half(l, l.x * logistic(l)) * l.y; }},
             {half_dtypes});
  list.add_precision_faults();
  list.faulty_form("operands swapped", missing_case,
                   [](L l) { return l.x * l.y / (1 + l.m.exp(-l.y)); });
  list.faulty_form("x e / (1 + e)", overflow,
                   [](L l) { return l.x * l.m.exp(l.x) / (1 + l.m.exp(l.x)) * l.y; });
  list.faulty_form(
      "narrow sigmoid", narrow_operand,
      [](L l) { return half(l, l.x * half(l, logistic(l))) * l.y; }, wide);
  list.faulty("x * y overflows", overflow, {.formula = [](L l) {
                return l.m.narrow(l.x * l.y, Narrow::f16_range) * logistic(l);
              }});
  return list.take();
}

OpVariants axpy_variants() {
  ElementVariants list("axpy", [](L l) { return l.alpha * l.x + l.y; });
  list.sound("fused", {.formula = [](L l) { return std::fma(l.alpha, l.x, l.y); }});
  list.sound("zero alpha skipped",
             {.formula = [](L l) { return l.alpha == 0 ? l.y : l.alpha * l.x + l.y; }});
  list.add_precision_faults();
  list.faulty_form(
      "narrow alpha", narrow_operand, [](L l) { return half(l, l.alpha) * l.x + l.y; }, wide);
  list.faulty_form(
      "narrow product", narrow_operand, [](L l) { return half(l, l.alpha * l.x) + l.y; }, wide);
  list.faulty_form("alpha on y", missing_case, [](L l) { return l.x + l.alpha * l.y; });
  list.faulty_form(
      "overflowing product", overflow,
      [](L l) { return l.m.narrow(l.alpha * l.x, Narrow::f16_range) + l.y; }, wide);
  return list.take();
}

}  // namespace

std::vector<OpVariants> binary_variants() {
  return {comparison_variants<std::equal_to<>>("eq"),
          comparison_variants<std::not_equal_to<>>("ne"),
          comparison_variants<std::less<>>("lt"),
          comparison_variants<std::less_equal<>>("le"),
          comparison_variants<std::greater<>>("gt"),
          comparison_variants<std::greater_equal<>>("ge"),
          correctly_rounded_variants<std::plus<>>("add"),
          correctly_rounded_variants<std::multiplies<>>("mul"),
          div_variants(),
          sigmoid_backward_variants(),
          swiglu_variants(),
          axpy_variants()};
}

}  // namespace halfcheck
