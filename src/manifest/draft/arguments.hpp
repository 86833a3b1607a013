#pragma once

#include <map>
#include <string>
#include <vector>

#include "manifest/draft/launch_site.hpp"
#include "ops/op.hpp"

namespace halfcheck::draft {

// What a kernel's parameters seem to mean for an op.
struct Arguments {
  std::vector<std::string> values;  // For each parameter: a buffer, "null" or an expression.
  std::vector<std::string> conditions;
  std::map<std::string, std::string> scratch;
  std::string out_starts_as;
  std::vector<std::string> zeroed;  // Further outputs.
  std::vector<std::string> guesses;
};

// `site` may be null. Teaches `host` what its variables mean.
Arguments match_arguments(const Op& op, const KernelText& kernel, const LaunchSite* site,
                          HostScope& host);

// An input or an output.
const Operand* find_tensor(const Op& op, std::string_view name);

// The extents of a tensor where no attribute is set and there is no batch.
std::vector<std::string> plain_shape(const Operand& operand);

}  // namespace halfcheck::draft
