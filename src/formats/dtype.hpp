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
  i64, i32, i16, i8, u64, u32, u16, u8, boolean,
};
// clang-format on

struct DTypeInfo {
  DType dtype;
  std::string_view name;
  std::size_t size;           // Bytes in memory. Formats under 8 bits take a byte each.
  const FloatFormat* format;  // Null for f64, integers and bool.
  std::string_view safetensors_name;
  std::string_view cuda_type;  // Empty where CUDA has none.
  std::string_view other_spellings;
};

std::span<const DTypeInfo> all_dtypes();

inline const DTypeInfo& info(DType dtype) { return all_dtypes()[static_cast<std::size_t>(dtype)]; }
inline std::string name_of(DType dtype) { return std::string(info(dtype).name); }
inline std::size_t size_of(DType dtype) { return info(dtype).size; }
inline bool is_float(DType dtype) { return dtype <= DType::e2m1; }

std::vector<std::string> names_of(const std::vector<DType>& dtypes);

// Throws InputError for f64, integers and bool.
const FloatFormat& format_of(DType dtype);

// Takes the usual spellings in any letter case: "fp16", "half", "torch.bfloat16".
// Throws InputError, naming the nearest dtype.
DType parse_dtype(std::string_view text);

}  // namespace halfcheck
