#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/dtype.hpp"
#include "toolchain/cuda_text.hpp"

namespace halfcheck::draft {

using cuda_text::Tokens;

struct TemplateParameter {
  std::string name;
  bool is_type = false;
  bool is_flag = false;
  Tokens fallback;
};

struct Parameter {
  Tokens tokens;
  std::string name;  // Empty if it has none.
  bool is_pointer = false;
  bool is_const = false;
  std::optional<DType> dtype;  // Its own, or its elements'. Nothing for a struct or void.
  int lanes = 1;               // 4 for float4.
  bool is_generic = false;     // Its type is the template parameter that becomes {T}.

  // Takes the type from a spelling such as "float4 const*".
  void read_type(const std::string& declared);
};

// A __global__ function's definition.
struct KernelText {
  std::string scope;
  std::string name;
  std::vector<TemplateParameter> template_parameters;
  std::vector<Parameter> parameters;
  Tokens head;
  Tokens body;

  bool says(std::string_view phrase) const;
  bool assigns_through(const std::string& pointer) const;
  bool tests_for_null(const std::string& pointer) const;
  bool adds_atomically_to(const std::string& pointer) const;
};

std::vector<KernelText> find_kernels(const std::vector<cuda_text::Declaration>& declarations);

// Whether a name holds any of these words, in any letter case.
bool suggests(std::string_view name, std::string_view words);

}  // namespace halfcheck::draft
