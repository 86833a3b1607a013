#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "manifest/scope.hpp"
#include "tensor/layout.hpp"

// The buffers of one case, as its kernels hold them. All of these throw as in launch_plan.hpp.
namespace halfcheck {

struct PlannedTensor {
  std::string name;
  Layout layout;
  bool is_output = false;
  std::string starts_as;  // "poison", "zeros", or the name of a given tensor.
};

struct PlannedScratch {
  Layout layout;
  std::optional<std::uint64_t> bits;  // Of every element, if it starts as a number.
};

DType buffer_dtype(const Scope& scope, const std::string& buffer);
bool is_packed(const Scope& scope, const std::string& buffer);
// Whether every value of `narrow` is one of `wide`.
bool holds_all_of(DType wide, DType narrow);

// Of a tensor that a manifest with no op names.
TensorType given_type(const Scope& scope, const std::string& tensor);

// Inputs, then outputs. One that is updated in place is an output that starts as itself. An
// optional output is there only if a launch is given it.
std::vector<PlannedTensor> plan_tensors(const Scope& scope);
std::map<std::string, PlannedScratch> plan_scratch(const Scope& scope);

// Before ops had optional outputs, manifests passed those as scratch. This is the output's layout
// in a scratch buffer of its name, if that has the output's size and a type that holds it.
std::optional<Layout> output_in_scratch(const Scope& scope, const std::string& scratch);

}  // namespace halfcheck
