#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/dtype.hpp"

// The signatures of a source's kernels and launchers.
namespace halfcheck::draft {

// Of a function or of its template.
struct Parameter {
  std::string name;      // Empty if it has none.
  std::string type;      // As it is spelled.
  std::string element;   // The type or what it points to, past qualifiers and typedefs.
  std::string fallback;  // Its default, if any.
  bool is_pointer = false;
  bool is_const = false;
  std::optional<DType> dtype;  // Of the element, or of its lanes.
};

struct Function {
  std::string scope;
  std::string name;
  bool is_kernel = false;
  std::vector<Parameter> template_parameters;
  std::vector<Parameter> parameters;
  std::set<std::string> words;  // Of its body.

  bool is_generic(const Parameter& parameter) const;
};

// The kernels, and the host functions that take a pointer and lead to a kernel, in order.
std::vector<Function> find_functions(std::string_view preprocessed);

// Whether a name holds any of these words, whatever its letter case and underscores.
bool suggests(std::string_view name, std::string_view words);

}  // namespace halfcheck::draft
