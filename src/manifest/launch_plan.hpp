#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.hpp"
#include "manifest/scope.hpp"

// What a manifest asks for in one case. All of these throw ArithmeticError if a value is undefined
// or does not fit its type, which puts the case outside the manifest's reach.
namespace halfcheck {

struct PlannedLaunch {
  const KernelCall* call;
  Launch launch;  // Its entry is spelled as in the source.
};

// Null for an input that is absent.
using AddressOf = std::function<DeviceAddress(std::string_view buffer)>;

struct PlannedScratch {
  TensorType type;
  std::optional<std::uint64_t> bits;  // Of every element, if it starts as a number.
};

// As the kernel holds it.
DType buffer_dtype(const Scope& scope, const std::string& buffer);

std::map<std::string, PlannedScratch> plan_scratch(const Scope& scope);

TensorType plan_tensor(const Scope& scope, const NamedTensor& tensor);

// In order, without those whose grid is empty.
std::vector<PlannedLaunch> plan_launches(const Scope& scope, const AddressOf& address_of);

// The size of an argument, laid out as C does.
std::size_t argument_size(const Argument& argument, DType case_dtype);

}  // namespace halfcheck
