#pragma once

#include "manifest/scope.hpp"

// The strides of the tensors that a manifest asks them of.
namespace halfcheck {

// One for each entry of the shape that the op declares, so that an axis keeps its number in every
// case: a folded dimension is one axis, and one that is left out has extent 1.
Shape declared_extents(const Scope& scope, const std::string& tensor);

Shape dense_strides(const Shape& extents);

// In a padded case, each axis that the manifest asks for gets a gap, as far as `requires` lets it.
// Where it can, each stride differs from every other. Lists only the tensors that have gaps.
Strides choose_strides(const Scope& scope);

}  // namespace halfcheck
