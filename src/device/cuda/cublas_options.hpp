#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/value.hpp"

namespace halfcheck {

// How cuBLAS is asked to multiply matrices. The defaults keep all arithmetic in f32.
struct CublasOptions {
  enum class Compute : std::uint8_t { f32, f32_pedantic, f16, f16_pedantic, fast_tf32, fast_bf16 };
  enum class Math : std::uint8_t { standard, pedantic, tf32 };

  Compute compute = Compute::f32;
  Math math = Math::standard;
  bool reduced_precision_reduction = false;  // Split-K may add in the output's type.
  bool fast_accum = false;                   // fp8 partial sums are never promoted.

  // Throws InputError for an unknown name or value.
  void set(std::string_view name, const Value& value);
  // The options that differ from the default, as --cublas spells them.
  std::string text() const;

  friend auto operator<=>(const CublasOptions&, const CublasOptions&) = default;
};

}  // namespace halfcheck
