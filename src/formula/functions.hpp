#pragma once

#include <span>
#include <string_view>

#include "bounds/contract.hpp"
#include "bounds/estimate.hpp"

namespace halfcheck::formula {

// A smooth function of one real number.
struct Function {
  std::string_view name;
  // Its value, and the error that the contract allows. With an exact operand, the value is f64's.
  Estimate (*estimate)(const Estimate&, const Contract&);
};

std::span<const Function> all_functions();
const Function* find_function(std::string_view name);

}  // namespace halfcheck::formula
