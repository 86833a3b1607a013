#include "device/cuda/cublas_options.hpp"

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

// In the order of the enumerations.
const std::vector<std::string> compute_names = {"32f",          "32f_pedantic",  "16f",
                                                "16f_pedantic", "32f_fast_tf32", "32f_fast_16bf"};
const std::vector<std::string> math_names = {"default", "pedantic", "tf32"};

}  // namespace

void CublasOptions::set(std::string_view name, const Value& value) {
  const std::string option = lowercase(name);
  index_among("cuBLAS option", name,
              {"compute", "math", "reduced_precision_reduction", "fast_accum"});
  if (option == "compute") {
    compute = static_cast<Compute>(index_among("compute type", to_text(value), compute_names));
  } else if (option == "math") {
    math = static_cast<Math>(index_among("math mode", to_text(value), math_names));
  } else if (std::holds_alternative<bool>(value)) {
    (option == "fast_accum" ? fast_accum : reduced_precision_reduction) = std::get<bool>(value);
  } else {
    throw InputError(option + " must be true or false");
  }
}

std::string CublasOptions::text() const {
  std::vector<std::string> parts;
  if (compute != Compute::f32)
    parts.push_back("compute=" + compute_names.at(static_cast<std::size_t>(compute)));
  if (math != Math::standard)
    parts.push_back("math=" + math_names.at(static_cast<std::size_t>(math)));
  if (reduced_precision_reduction) parts.emplace_back("reduced_precision_reduction");
  if (fast_accum) parts.emplace_back("fast_accum");
  return join(parts, ",");
}

}  // namespace halfcheck
