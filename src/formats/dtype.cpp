#include "formats/dtype.hpp"

#include <algorithm>
#include <array>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace halfcheck {
namespace {

using enum DType;

// clang-format off
constexpr auto table = std::to_array<DTypeInfo>({
  {f64,      "f64",      8, nullptr,            "F64",         "double",             "fp64 float64 double"},
  {f32,      "f32",      4, &formats::f32,      "F32",         "float",              "fp32 float32 float single"},
  {f16,      "f16",      2, &formats::f16,      "F16",         "__half",             "fp16 float16 half"},
  {bf16,     "bf16",     2, &formats::bf16,     "BF16",        "__nv_bfloat16",      "bfloat16"},
  {e4m3,     "e4m3",     1, &formats::e4m3,     "F8_E4M3",     "__nv_fp8_e4m3",      "e4m3fn float8_e4m3fn fp8_e4m3 fp8_e4m3fn fp8e4m3 f8e4m3fn"},
  {e5m2,     "e5m2",     1, &formats::e5m2,     "F8_E5M2",     "__nv_fp8_e5m2",      "float8_e5m2 fp8_e5m2 fp8e5m2 f8e5m2"},
  {e4m3fnuz, "e4m3fnuz", 1, &formats::e4m3fnuz, "F8_E4M3FNUZ", "",                   "float8_e4m3fnuz fp8_e4m3fnuz"},
  {e5m2fnuz, "e5m2fnuz", 1, &formats::e5m2fnuz, "F8_E5M2FNUZ", "",                   "float8_e5m2fnuz fp8_e5m2fnuz"},
  {e2m3,     "e2m3",     1, &formats::e2m3,     "F6_E2M3",     "__nv_fp6_e2m3",      "float6_e2m3fn fp6_e2m3"},
  {e3m2,     "e3m2",     1, &formats::e3m2,     "F6_E3M2",     "__nv_fp6_e3m2",      "float6_e3m2fn fp6_e3m2"},
  {e2m1,     "e2m1",     1, &formats::e2m1,     "F4",          "__nv_fp4_e2m1",      "float4_e2m1fn float4_e2m1fn_x2 fp4_e2m1 fp4"},
  {e8m0,     "e8m0",     1, nullptr,            "F8_E8M0",     "__nv_fp8_e8m0",      "ue8m0 e8m0fnu float8_e8m0fnu fp8_e8m0"},
  {i64,      "i64",      8, nullptr,            "I64",         "long",               "int64 long"},
  {i32,      "i32",      4, nullptr,            "I32",         "int",                "int32 int"},
  {i16,      "i16",      2, nullptr,            "I16",         "short",              "int16"},
  {i8,       "i8",       1, nullptr,            "I8",          "signed char",        "int8"},
  {i4,       "i4",       1, nullptr,            "",            "",                   "int4"},
  {u64,      "u64",      8, nullptr,            "U64",         "unsigned long",      "uint64"},
  {u32,      "u32",      4, nullptr,            "U32",         "unsigned",           "uint32"},
  {u16,      "u16",      2, nullptr,            "U16",         "unsigned short",     "uint16"},
  {u8,       "u8",       1, nullptr,            "U8",          "unsigned char",      "uint8"},
  {u4,       "u4",       1, nullptr,            "",            "",                   "uint4"},
  {boolean,  "bool",     1, nullptr,            "BOOL",        "bool",               ""},
});
// clang-format on

constexpr int e8m0_bias = 127;
constexpr std::uint64_t e8m0_nan = 0xFF;

std::uint64_t encode_e8m0(double x) {
  if (!std::isfinite(x)) return e8m0_nan;
  int exponent = 0;
  const double fraction = std::frexp(std::max(std::abs(x), lowest_value(e8m0)), &exponent);
  return std::min<std::uint64_t>(exponent - (fraction < 0.75 ? 1 : 0) + e8m0_bias, e8m0_nan);
}

std::uint64_t encode_integer(double x, DType dtype) {
  const std::uint64_t all_ones = ~0ULL >> (64 - width_of(dtype));
  if (std::isnan(x)) return 0;
  if (x >= largest_value(dtype)) return is_signed_integer(dtype) ? all_ones >> 1 : all_ones;
  const double whole = std::nearbyint(std::max(x, lowest_value(dtype)));
  const auto magnitude = static_cast<std::uint64_t>(std::abs(whole));
  return (whole < 0 ? -magnitude : magnitude) & all_ones;
}

}  // namespace

std::span<const DTypeInfo> all_dtypes() { return table; }

int width_of(DType dtype) {
  if (dtype == i4 || dtype == u4) return 4;
  const FloatFormat* format = info(dtype).format;
  return format != nullptr ? format->bits() : 8 * static_cast<int>(size_of(dtype));
}

double lowest_value(DType dtype) {
  if (is_float(dtype)) return -largest_value(dtype);
  if (dtype == e8m0) return power_of_two(-e8m0_bias);
  return is_signed_integer(dtype) ? -power_of_two(width_of(dtype) - 1) : 0;
}

double largest_value(DType dtype) {
  if (const FloatFormat* format = info(dtype).format) return format->max();
  if (dtype == f64) return std::numeric_limits<double>::max();
  if (dtype == e8m0) return power_of_two(e8m0_bias);
  if (dtype == boolean) return 1;
  return power_of_two(width_of(dtype) - (is_signed_integer(dtype) ? 1 : 0)) - 1;
}

std::uint64_t encode(double x, DType dtype) {
  if (const FloatFormat* format = info(dtype).format) return encode(x, *format);
  if (dtype == f64) return std::bit_cast<std::uint64_t>(x);
  if (dtype == e8m0) return encode_e8m0(x);
  if (dtype == boolean) return x != 0 ? 1 : 0;
  return encode_integer(x, dtype);
}

double decode(std::uint64_t code, DType dtype) {
  if (const FloatFormat* format = info(dtype).format) return decode(code, *format);
  if (dtype == f64) return std::bit_cast<double>(code);
  if (dtype == e8m0) {
    return code == e8m0_nan ? NAN : power_of_two(static_cast<int>(code) - e8m0_bias);
  }
  if (!is_signed_integer(dtype)) return static_cast<double>(code);
  const int spare = 64 - width_of(dtype);
  return static_cast<double>(static_cast<std::int64_t>(code << spare) >> spare);
}

std::vector<std::string> names_of(const std::vector<DType>& dtypes) {
  std::vector<std::string> names(dtypes.size());
  std::ranges::transform(dtypes, names.begin(), [](DType each) { return name_of(each); });
  return names;
}

const FloatFormat& format_of(DType dtype) {
  const FloatFormat* format = info(dtype).format;
  if (format == nullptr) throw InputError(name_of(dtype) + " is not f32 or a narrower float type");
  return *format;
}

DType parse_dtype(std::string_view text) {
  const std::string spelling = lowercase(text.substr(text.rfind('.') + 1));
  std::vector<std::string> float_names;
  for (const DTypeInfo& row : table) {
    const bool matches = spelling == row.name || spelling == lowercase(row.safetensors_name) ||
                         spelling == row.cuda_type ||
                         std::ranges::count(split(row.other_spellings, ' '), spelling) > 0;
    if (matches && !spelling.empty()) return row.dtype;
    if (row.format != nullptr) float_names.emplace_back(row.name);
  }
  if (spelling == "fp8") throw InputError("'fp8' is two formats: name e4m3, e5m2 or both");
  throw InputError(unknown_name("dtype", text, float_names));
}

}  // namespace halfcheck
