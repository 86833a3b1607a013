#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/float_format.hpp"

namespace halfcheck {

// clang-format off
enum class DType : std::uint8_t {
  f64, f32, f16, bf16, e4m3, e5m2, e4m3fnuz, e5m2fnuz, e2m3, e3m2, e2m1,
  e8m0,  // The scale of OCP's MX formats: 2^(code - 127), or NaN for 0xFF. It has no sign or zero.
  i64, i32, i16, i8, i4, u64, u32, u16, u8, u4, boolean,
};
// clang-format on

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::size_t size;           // Bytes in a Tensor, where types under 8 bits take a byte each.
  const FloatFormat* format;  // Null for f64, e8m0, integers and bool.
  std::string_view safetensors_name;  // Empty where safetensors has none.
  std::string_view cuda_type;         // Empty where CUDA has none.
  std::string_view other_spellings;
};

std::span<const DTypeInfo> all_dtypes();

inline const DTypeInfo& info(DType dtype) { return all_dtypes()[static_cast<std::size_t>(dtype)]; }
inline std::string name_of(DType dtype) { return std::string(info(dtype).name); }
inline std::size_t size_of(DType dtype) { return info(dtype).size; }
// With a sign, an exponent and a fraction, so e8m0 is not.
inline bool is_float(DType dtype) { return dtype <= DType::e2m1; }
inline bool is_integer(DType dtype) { return DType::i64 <= dtype && dtype <= DType::u4; }
inline bool is_signed_integer(DType dtype) { return DType::i64 <= dtype && dtype <= DType::i4; }

// The bits of one code: 4 for e2m1, and 8 for bool.
int width_of(DType dtype);

// The ends of the finite range. Those of the 64-bit integers are rounded to f64.
double lowest_value(DType dtype);
double largest_value(DType dtype);

// The code that storing x gives: the nearest, with ties to even.
// Floats overflow as Overflow::standard says. Integers saturate, and NaN gives 0. bool is x != 0.
// e8m0 ignores the sign, and rounds 1.5 up to 2, as PyTorch does; overflow gives its NaN.
std::uint64_t encode(double x, DType dtype);
double decode(std::uint64_t code, DType dtype);
inline double round_to(double x, DType dtype) { return decode(encode(x, dtype), dtype); }

std::vector<std::string> names_of(const std::vector<DType>& dtypes);

// Throws InputError for f64, e8m0, integers and bool.
const FloatFormat& format_of(DType dtype);

// Takes the usual spellings in any letter case: "fp16", "half", "torch.bfloat16".
// Throws InputError, naming the nearest dtype.
DType parse_dtype(std::string_view text);

}  // namespace halfcheck
