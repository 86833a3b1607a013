#include "formula/functions.hpp"

#include <algorithm>
#include <array>

#include "bounds/activations.hpp"
#include "bounds/expectation.hpp"
#include "support/vectorised.hpp"

namespace halfcheck::formula {
namespace {

template <Estimate (*Of)(const Estimate&)>
Estimate plain(const Estimate& x, const Contract&) {
  return Of(x);
}

template <Estimate (*Of)(double)>
Estimate of_exact(double x, const Contract&) {
  return Of(x);
}

// Adds the operand's error to an activation's own. None here is steeper than 1.13, and below 0 each
// is flatter than (2 + |x|) e^x.
Estimate with_operand(const Estimate& x, const Estimate& own) {
  const double top = x.value + x.error;
  const double in_tail = (2 - top) * vector_exp(top);
  const Estimate moved = computed(own.value, 0, Influence{x, top < -1 ? in_tail : 1.13});
  return {own.value, own.error + moved.error, own.drift + moved.drift, moved.noise};
}

using OwnRule = Estimate (*)(double, const Contract&);

template <OwnRule Of>
Estimate activation(const Estimate& x, const Contract& contract) {
  return with_operand(x, Of(x.value, contract));
}

using Rule = Estimate (*)(const Estimate&, const Contract&);

Estimate keeping_excuse(const Estimate& x, const Estimate& result) {
  return unless_excused(result, one_if(x.error == infinity));
}

// Under the default contract.
template <Rule Of>
HALFCHECK_VECTORISED void loop(const EstimateSpan x, std::int64_t count, const EstimateSpan out) {
  static constexpr Contract contract;
  const auto compute = [&](std::int64_t i) {
    out.set(i, keeping_excuse(x[i], Of(x[i], contract)));
  };
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) compute(i);
}

template <Rule Of>
constexpr Function vectorised(std::string_view name) {
  return {name, Of, loop<Of>};
}

// An activation's own error costs many times what its value does, and changes slowly. So this holds
// the larger of the errors at the two ends of each gap between bf16's values.
std::vector<double> errors_by_gap(OwnRule of) {
  std::vector<double> errors(1 << 16);
  for (std::uint32_t gap = 0; gap < errors.size(); ++gap) {
    const double first = std::bit_cast<float>(gap << 16);
    const double last = std::isinf(first) ? first : std::bit_cast<float>(gap << 16 | 0xFFFF);
    // Just off the format's values, where some steps would be exact.
    errors[gap] = std::max(of(first * (1 + 0x1p-30), {}).error, of(last * (1 - 0x1p-30), {}).error);
  }
  return errors;
}

template <double (*Value)(double)>
HALFCHECK_VECTORISED void loop_by_gaps(const EstimateSpan x, std::int64_t count,
                                       const double* errors, const EstimateSpan out) {
  for (std::int64_t i = 0; i < count; ++i)
    out.error[i] = errors[std::bit_cast<std::uint32_t>(static_cast<float>(x.value[i])) >> 16];
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out.value[i] = Value(x.value[i]);
  const auto compute = [&](std::int64_t i) {
    out.set(i, keeping_excuse(x[i], with_operand(x[i], {out.value[i], out.error[i]})));
  };
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) compute(i);
}

template <OwnRule Of, double (*Value)(double)>
void activation_loop(EstimateSpan x, std::int64_t count, EstimateSpan out) {
  static const std::vector<double> errors = errors_by_gap(Of);
  loop_by_gaps<Value>(x, count, errors.data(), out);
}

template <OwnRule Of, double (*Value)(double)>
constexpr Function activation_named(std::string_view name) {
  return {name, activation<Of>, activation_loop<Of, Value>};
}

double silu_value(double x) { return x / (1 + vector_exp(-x)); }
double gelu_value(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double softplus_value(double x) { return std::max(x, 0.0) + std::log1p(vector_exp(-std::abs(x))); }

double gelu_tanh_value(double x) {
  constexpr double factor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / (1 + vector_exp(-factor * (x + 0.044715 * x * x * x)));
}

constexpr auto table = std::to_array<Function>({
    vectorised<plain<sqrt>>("sqrt"),
    vectorised<plain<rsqrt>>("rsqrt"),
    vectorised<plain<exp>>("exp"),
    vectorised<plain<exp2>>("exp2"),
    vectorised<tanh>("tanh"),
    vectorised<one_plus_tanh>("one_plus_tanh"),
    vectorised<logistic>("sigmoid"),
    activation_named<silu, silu_value>("silu"),
    activation_named<gelu_by_tanh, gelu_tanh_value>("gelu_tanh"),
    activation_named<of_exact<gelu_by_erf>, gelu_value>("gelu"),
    activation_named<of_exact<softplus>, softplus_value>("softplus"),
    {"expm1", plain<expm1>},
    {"log", plain<log>},
    {"log2", plain<log2>},
    {"log1p", plain<log1p>},
    {"sin", plain<sin>},
    {"cos", plain<cos>},
    {"erf", plain<erf>},
});

}  // namespace

void Function::estimate_all(const EstimateSpan& x, std::int64_t count, const Contract& contract,
                            const EstimateSpan& out) const {
  if (vector_loop != nullptr && !contract.tanh_approx) return vector_loop(x, count, out);
  for (std::int64_t i = 0; i < count; ++i)
    out.set(i, keeping_excuse(x[i], estimate(x[i], contract)));
}

std::span<const Function> all_functions() { return table; }

const Function* find_function(std::string_view name) {
  const auto* const found = std::ranges::find(table, name, &Function::name);
  return found == table.end() ? nullptr : found;
}

}  // namespace halfcheck::formula
