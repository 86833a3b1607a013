#include <numbers>

#include "selftest/families/elementwise.hpp"
#include "selftest/families/families.hpp"

namespace halfcheck {
namespace {

using enum DType;
using enum Fault;
using L = const Lane&;

const Traits wide = {{f32, f16, bf16}};
const Traits wide_range = {{f32, bf16}};

float half(L l, float x) { return l.m.narrow(x, Narrow::half); }
float logistic(L l, float x) { return l.m.divide(1, 1 + l.m.exp(-x)); }
float log1p(L l, float x) { return l.m.off_by(std::log1p(double{x}), 1); }

// Abramowitz and Stegun's 7.1.26, whose error of 1.5e-7 is absolute.
float textbook_erf(L l) {
  const float t = 1 / (1 + 0.3275911F * std::abs(l.x));
  float series = 0;
  for (const float c : {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = (series + c) * t;
  }
  return std::copysign(1 - series * l.m.exp(-l.x * l.x), l.x);
}

OpVariants sigmoid_variants() {
  ElementVariants list("sigmoid", [](L l) { return logistic(l, l.x); });
  list.sound_form("split at zero", [](L l) {
    const float small = l.m.exp(-std::abs(l.x));
    return l.m.divide(l.x < 0 ? small : 1, 1 + small);
  });
  list.add_precision_faults();
  const LaneFormula ratio = [](L l) { return l.m.exp(l.x) / (1 + l.m.exp(l.x)); };
  list.faulty_form("e / (1 + e)", overflow, ratio);
  list.faulty("e / (1 + e), in an odd last element", overflow, {.formula = ratio, .tail_of = 2});
  list.faulty("e / (1 + e)", overflow, {.formula = ratio}, {.when = "offset"});
  list.faulty("e / (1 + e)", overflow, {.formula = ratio, .tail_of = 8}, {.when = "n > 65536"});
  list.faulty_form(
      "by tanh", cancellation, [](L l) { return (1 + l.m.tanh(l.x / 2)) / 2; }, wide_range);
  list.faulty_form("clamped input", special_value,
                   [](L l) { return logistic(l, std::fmax(l.x, -15.0F)); });
  list.faulty_form(
      "narrow exponential", narrow_operand,
      [](L l) { return 1 / half(l, 1 + half(l, l.m.exp(-l.x))); }, wide);
  return list.take();
}

OpVariants exp_variants() {
  ElementVariants list("exp", [](L l) { return l.m.exp(l.x); });
  list.sound_form("by exp2", [](L l) {
    return l.m.off_by(std::exp2(double{l.x * std::numbers::log2e_v<float>}), 1);
  });
  list.add_precision_faults();
  list.add(only(store_faults(), {"flushing store"}));
  list.faulty("saturating store", special_value, {{.store = Store::saturating}}, wide);
  list.faulty_form(
      "narrow argument of exp2", narrow_operand,
      [](L l) { return std::exp2(half(l, l.x * std::numbers::log2e_v<float>)); }, wide);
  list.faulty_form(
      "clamped input", special_value, [](L l) { return l.m.exp(std::clamp(l.x, -80.0F, 80.0F)); },
      wide_range);
  return list.take();
}

OpVariants log_variants() {
  ElementVariants list("log", [](L l) { return l.m.log(l.x); });
  list.sound_form("by log2", [](L l) { return std::log2(l.x) * std::numbers::ln2_v<float>; });
  list.add_precision_faults();
  list.faulty_form("epsilon added", special_value, [](L l) { return l.m.log(l.x + 1e-12F); });
  list.faulty_form("sign ignored", special_value, [](L l) { return l.m.log(std::abs(l.x)); });
  list.faulty("narrow log2", narrow_operand,
              {.formula = [](L l) { return half(l, std::log2(l.x)) * std::numbers::ln2_v<float>; }},
              wide);
  return list.take();
}

OpVariants tanh_variants() {
  ElementVariants list("tanh", [](L l) { return l.m.tanh(l.x); });
  list.add_precision_faults();
  list.faulty_form("(e - 1) / (e + 1)", overflow,
                   [](L l) { return std::expm1(2 * l.x) / (l.m.exp(2 * l.x) + 1); });
  list.faulty_form(
      "2 sigmoid(2x) - 1", cancellation, [](L l) { return 2 * logistic(l, 2 * l.x) - 1; },
      wide_range);
  list.faulty("undeclared tanh.approx", narrow_operand,
              {.formula = [](L l) { return l.m.tanh(l.x) * (1 - 0x1p-12F); }}, wide);
  return list.take();
}

OpVariants erf_variants() {
  ElementVariants list("erf", [](L l) { return l.m.erf(l.x); });
  list.add_precision_faults();
  list.faulty_form("absolute accuracy", cancellation, textbook_erf, wide_range);
  list.faulty_form("NaN clamped", special_value, [](L l) { return l.m.erf(std::fmin(l.x, 4.0F)); });
  return list.take();
}

OpVariants sqrt_variants() {
  ElementVariants list("sqrt", [](L l) { return l.m.sqrt(l.x); });
  list.sound_form("by rsqrt",
                  [](L l) { return l.x == 0 || l.x == INFINITY ? l.x : l.x * l.m.rsqrt(l.x); });
  list.add_precision_faults();
  list.faulty_form("unguarded x * rsqrt(x)", special_value,
                   [](L l) { return l.x * l.m.rsqrt(l.x); });
  list.faulty("flushed inputs", special_value, {{.flushes_inputs = true}});
  return list.take();
}

OpVariants rsqrt_variants() {
  ElementVariants list("rsqrt", [](L l) { return l.m.rsqrt(l.x); });
  list.sound_form("reciprocal of the root", [](L l) { return l.m.divide(1, l.m.sqrt(l.x)); });
  list.add_precision_faults();
  list.faulty("narrow root", narrow_operand,
              {.formula = [](L l) { return 1 / half(l, l.m.sqrt(l.x)); }}, wide);
  list.faulty_form("unguarded Newton step", special_value,
                   [](L l) {
                     const float guess = l.m.rsqrt(l.x);
                     return guess * (1.5F - l.x * guess * guess / 2);
                   },
                   {{f32, f16, bf16, e5m2}});
  return list.take();
}

OpVariants silu_variants() {
  ElementVariants list("silu", [](L l) { return l.x * logistic(l, l.x); });
  list.sound_form("one divide", [](L l) { return l.m.divide(l.x, 1 + l.m.exp(-l.x)); });
  list.add_precision_faults();
  list.faulty_form(
      "narrow sigmoid", narrow_operand, [](L l) { return l.x * half(l, logistic(l, l.x)); }, wide);
  list.faulty_form("x e / (1 + e)", overflow,
                   [](L l) { return l.x * l.m.exp(l.x) / (1 + l.m.exp(l.x)); });
  list.faulty_form("clamped gate", special_value,
                   [](L l) { return l.x * logistic(l, std::fmax(l.x, -10.0F)); });
  return list.take();
}

OpVariants softplus_variants() {
  ElementVariants list("softplus", [](L l) { return l.x > 20 ? l.x : log1p(l, l.m.exp(l.x)); });
  list.sound_form("by |x|",
                  [](L l) { return std::max(l.x, 0.0F) + log1p(l, l.m.exp(-std::abs(l.x))); });
  list.add_precision_faults();
  list.faulty_form("no threshold", overflow, [](L l) { return log1p(l, l.m.exp(l.x)); });
  list.faulty_form(
      "log(1 + e)", cancellation, [](L l) { return l.x > 20 ? l.x : l.m.log(1 + l.m.exp(l.x)); },
      wide_range);
  list.faulty_form(
      "early threshold", missing_case, [](L l) { return l.x > 3 ? l.x : log1p(l, l.m.exp(l.x)); },
      wide);
  return list.take();
}

float cubic(float x) { return 0.7978845608F * x * (1 + 0.044715F * x * x); }
float erf_gelu(L l) { return 0.5F * l.x * (1 + l.m.erf(l.x * 0.70710678F)); }
float tanh_gelu(L l) { return 0.5F * l.x * (1 + l.m.tanh(cubic(l.x))); }

OpVariants gelu_variants() {
  const std::string by_erf = "approximate == 'none'";
  const std::string by_tanh = "approximate == 'tanh'";
  ElementVariants list("gelu", nullptr, [](const Problem& problem) {
    return problem.choice("approximate") == "tanh" ? tanh_gelu : erf_gelu;
  });
  list.sound_form("by erfc", [](L l) { return l.x / 2 * std::erfc(-l.x * 0.70710678F); }, by_erf);
  list.sound_form("by sigmoid", [](L l) { return l.x * logistic(l, 2 * cubic(l.x)); }, by_tanh);
  list.sound_form(
      "tanh by exp", [](L l) { return l.x / 2 * (2 - l.m.divide(2, 1 + l.m.exp(2 * cubic(l.x)))); },
      by_tanh);
  list.add_precision_faults(by_erf);
  list.add_precision_faults(by_tanh);
  list.faulty_form("always tanh", missing_case, tanh_gelu, {wide.dtypes, by_erf});
  list.faulty_form("always erf", missing_case, erf_gelu, {wide.dtypes, by_tanh});
  list.faulty_form("sigmoid(1.702 x)", missing_case,
                   [](L l) { return l.x * logistic(l, 1.702F * l.x); }, {.when = by_tanh});
  list.faulty_form("narrow erf", narrow_operand,
                   [](L l) { return 0.5F * l.x * (1 + half(l, l.m.erf(l.x * 0.70710678F))); },
                   {wide.dtypes, by_erf});
  list.faulty_form(
      "tanh as (e - 1) / (e + 1)", overflow,
      [](L l) { return l.x * l.m.exp(2 * cubic(l.x)) / (1 + l.m.exp(2 * cubic(l.x))); },
      {.when = by_tanh});
  return list.take();
}

}  // namespace

std::vector<OpVariants> unary_variants() {
  return {sigmoid_variants(),  exp_variants(),  log_variants(),   tanh_variants(),
          erf_variants(),      sqrt_variants(), rsqrt_variants(), silu_variants(),
          softplus_variants(), gelu_variants()};
}

}  // namespace halfcheck
