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

// An activation's own error at its operand's value, and then the operand's error. No activation
// here is steeper than 1.13, and below 0 each is flatter than (2 + |x|) e^x.
template <Estimate (*Of)(double, const Contract&)>
Estimate activation(const Estimate& x, const Contract& contract) {
  const Estimate own = Of(x.value, contract);
  const double top = x.value + x.error;
  const double in_tail = (2 - top) * vector_exp(top);
  const Estimate moved = computed(own.value, 0, Influence{x, top < -1 ? in_tail : 1.13});
  return {own.value, own.error + moved.error, own.drift + moved.drift, moved.noise};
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

constexpr auto table = std::to_array<Function>({
    vectorised<plain<sqrt>>("sqrt"),
    vectorised<plain<rsqrt>>("rsqrt"),
    vectorised<plain<exp>>("exp"),
    vectorised<plain<exp2>>("exp2"),
    vectorised<tanh>("tanh"),
    vectorised<one_plus_tanh>("one_plus_tanh"),
    vectorised<logistic>("sigmoid"),
    vectorised<activation<silu>>("silu"),
    vectorised<activation<gelu_by_tanh>>("gelu_tanh"),
    {"gelu", activation<of_exact<gelu_by_erf>>},
    {"softplus", activation<of_exact<softplus>>},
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
