#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "manifest/manifest.hpp"
#include "ops/case.hpp"

namespace halfcheck {

// Any dimension may grow to this at little cost.
inline constexpr std::int64_t roomy_extent = 512;

// All that may change when a case is fitted to a manifest, each under the name that expressions
// use: dimensions, attributes, optional inputs, `aligned`, `index_dtype` and `source_dtype`.
class CaseSettings {
 public:
  explicit CaseSettings(const Manifest& manifest);

  const std::vector<std::string>& names() const { return names_; }
  // The setting that decides a name's value, if any does.
  std::optional<std::string> behind(const std::string& name) const;

  // Values worth trying in place of the case's own. `hints` are numbers from the conditions.
  std::set<Value> options(const Case& recipe, const std::string& name,
                          const std::set<Value>& hints) const;
  Case with(Case recipe, const std::string& name, const Value& value) const;

  // Doubling a dimension counts as much as changing any other setting.
  double distance(const Case& from, const Case& to) const;

 private:
  Value get(const Case& recipe, const std::string& name) const;

  const Manifest* manifest_;
  std::vector<std::string> names_;
};

}  // namespace halfcheck
