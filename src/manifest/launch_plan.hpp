#pragma once

#include <cstddef>
#include <functional>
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

std::int64_t element_count(const Scope& scope, const Expression& expression);
std::uint64_t number_bits(const Scope& scope, const TypedExpression& number);

// In order, without those whose grid is empty.
std::vector<PlannedLaunch> plan_launches(const Scope& scope, const AddressOf& address_of);

// The size of an argument, laid out as C does.
std::size_t argument_size(const Argument& argument, DType case_dtype);

}  // namespace halfcheck
