#pragma once

#include <vector>

#include "manifest/manifest_terms.hpp"

// The parts of a manifest with `outputs` that an op would otherwise supply.
namespace halfcheck {

// What T may stand for. `listed` is the manifest's `dtypes`, if it has any.
std::vector<DType> possible_dtypes(const GivenTensors& given, const std::vector<DType>& listed);

// Fills the manifest's `tensors`.
void read_tensors(const JsonInput& outputs, const Tensors& given, TermReader& terms,
                  Manifest& manifest);

// Defines the settings, and x_dim0, x_rows, x_cols, x_numel and x_type for each tensor x.
void define_extents(const Values& settings, Manifest& manifest);

}  // namespace halfcheck
