#pragma once

#include "ops/case.hpp"

namespace halfcheck {

// The problem that these tensors pose. `stated` holds attributes and any dimensions; the other
// dimensions follow from the shapes. Throws InputError for whatever the op does not define.
Problem infer_problem(const Op& op, DType dtype, const Values& stated, Tensors inputs);

// An empty tensor takes no room, yet its other extents size loops and buffers. Throws InputError
// if they are past the limit.
void check_if_empty(const std::string& name, TensorType type);

// Whether the shape of a required input depends on this dimension.
bool is_shown_by_inputs(const Op& op, const std::string& dimension);

}  // namespace halfcheck
