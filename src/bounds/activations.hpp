#pragma once

#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"

// Activations. Each admits the usual stable ways to write it.
namespace halfcheck {

Estimate logistic(const Estimate& x, const Contract& contract);
Estimate one_plus_tanh(const Estimate& x, const Contract& contract);
Estimate silu(double x, const Contract& contract);
Estimate softplus(double x);
Estimate gelu_by_erf(double x);
Estimate gelu_by_tanh(double x, const Contract& contract);

}  // namespace halfcheck
