#pragma once

#include <span>
#include <string_view>

#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"

namespace halfcheck {
struct EstimateSpan;
}

namespace halfcheck::formula {

// A smooth function of one real number.
struct Function {
  std::string_view name;
  // Its value, and the error that the contract allows. With an exact operand, the value is f64's.
  Estimate (*estimate)(const Estimate&, const Contract&);
  void (*vector_loop)(EstimateSpan x, std::int64_t count, EstimateSpan out) = nullptr;

  void estimate_all(const EstimateSpan& x, std::int64_t count, const Contract& contract,
                    const EstimateSpan& out) const;
};

std::span<const Function> all_functions();
const Function* find_function(std::string_view name);

}  // namespace halfcheck::formula
