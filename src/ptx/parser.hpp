#pragma once

#include <optional>
#include <string_view>

#include "ptx/index.hpp"
#include "ptx/syntax.hpp"

namespace halfcheck::ptx {

// Both throw CannotRun for text that they cannot read.
Function parse_function(const Index& index, const Index::Item& item);
std::optional<Variable> parse_variable(const Index& index, std::string_view name);

}  // namespace halfcheck::ptx
