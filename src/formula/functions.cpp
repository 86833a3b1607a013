#include "formula/functions.hpp"

#include <algorithm>
#include <array>

#include "bounds/activations.hpp"
#include "bounds/functions.hpp"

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
// here is steeper than 1.13, and below -2 each is flatter than its own size times |x| + 1.
template <Estimate (*Of)(double, const Contract&)>
Estimate activation(const Estimate& x, const Contract& contract) {
  const Estimate own = Of(x.value, contract);
  if (x.error == 0) return own;
  if (overflows_f32(x)) return unjudged(own.value);
  const double top = x.value + x.error;
  const double steepness = std::max(1 - top, std::min(top * top, 1e6));
  const double slope = top < -2 ? std::abs(Of(top, contract).value) * steepness : 1.13;
  const Estimate moved = computed(own.value, 0, Influence{x, slope});
  return {own.value, own.error + moved.error, own.drift + moved.drift, moved.noise};
}

constexpr auto table = std::to_array<Function>({
    {"sqrt", plain<sqrt>},
    {"rsqrt", plain<rsqrt>},
    {"exp", plain<exp>},
    {"exp2", plain<exp2>},
    {"expm1", plain<expm1>},
    {"log", plain<log>},
    {"log2", plain<log2>},
    {"log1p", plain<log1p>},
    {"sin", plain<sin>},
    {"cos", plain<cos>},
    {"erf", plain<erf>},
    {"tanh", tanh},
    {"one_plus_tanh", one_plus_tanh},
    {"sigmoid", logistic},
    {"silu", activation<silu>},
    {"softplus", activation<of_exact<softplus>>},
    {"gelu", activation<of_exact<gelu_by_erf>>},
    {"gelu_tanh", activation<gelu_by_tanh>},
});

}  // namespace

std::span<const Function> all_functions() { return table; }

const Function* find_function(std::string_view name) {
  const auto* const found = std::ranges::find(table, name, &Function::name);
  return found == table.end() ? nullptr : found;
}

}  // namespace halfcheck::formula
