#pragma once

#include <string>
#include <vector>

#include "draft/functions.hpp"
#include "ops/op.hpp"

namespace halfcheck::draft {

// For each parameter, what its name and type say that it is: a tensor, a dimension, an attribute, a
// stride or "stream". Pointers that say nothing take the remaining tensors in order. The rest stay
// empty.
std::vector<std::string> match_names(const Op& op, const Function& function);

// An input or an output, or null.
const Operand* find_tensor(const Op& op, std::string_view name);

}  // namespace halfcheck::draft
