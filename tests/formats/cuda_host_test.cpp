#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp6.h>
#include <cuda_fp8.h>
#include <gtest/gtest.h>

#include "formats/probe_points.hpp"

namespace halfcheck {
namespace {

template <class Convert>
void expect_same_codes(const FloatFormat& format, Overflow overflow, Convert convert) {
  for (const double magnitude : probe_points(format)) {
    for (const double x : {magnitude, -magnitude}) {
      const std::uint32_t ours = encode(x, format, {.overflow = overflow});
      const std::uint32_t theirs = convert(x);
      const bool both_nan = std::isnan(decode(ours, format)) && std::isnan(decode(theirs, format));
      ASSERT_TRUE(ours == theirs || both_nan) << x;
    }
  }
}

template <class Widen>
void expect_same_values(const FloatFormat& format, Widen widen) {
  for (std::uint32_t code = 0; code < 1U << format.bits(); ++code) {
    const double ours = decode(code, format);
    const double theirs = widen(code);
    ASSERT_EQ(std::isnan(ours), std::isnan(theirs)) << code;
    if (std::isnan(ours)) continue;
    ASSERT_EQ(std::bit_cast<std::uint64_t>(ours), std::bit_cast<std::uint64_t>(theirs)) << code;
  }
}

TEST(CudaHost, Half) {
  expect_same_codes(formats::f16, Overflow::standard,
                    [](double x) { return __half_raw(__double2half(x)).x; });
  expect_same_values(formats::f16,
                     [](std::uint16_t code) { return __half2float(__half_raw{code}); });
}

TEST(CudaHost, Bfloat16) {
  expect_same_codes(formats::bf16, Overflow::standard,
                    [](double x) { return __nv_bfloat16_raw(__double2bfloat16(x)).x; });
  expect_same_values(formats::bf16,
                     [](std::uint16_t code) { return __bfloat162float(__nv_bfloat16_raw{code}); });
}

TEST(CudaHost, Fp8) {
  for (const auto& [format, kind] :
       {std::pair(formats::e4m3, __NV_E4M3), std::pair(formats::e5m2, __NV_E5M2)}) {
    expect_same_codes(format, Overflow::standard,
                      [&](double x) { return __nv_cvt_double_to_fp8(x, __NV_NOSAT, kind); });
    expect_same_codes(format, Overflow::saturate,
                      [&](double x) { return __nv_cvt_double_to_fp8(x, __NV_SATFINITE, kind); });
    expect_same_values(format, [&](std::uint8_t code) {
      return __half2float(__nv_cvt_fp8_to_halfraw(code, kind));
    });
  }
}

TEST(CudaHost, Fp6AndFp4) {
  for (const auto& [format, kind] :
       {std::pair(formats::e2m3, __NV_E2M3), std::pair(formats::e3m2, __NV_E3M2)}) {
    expect_same_codes(format, Overflow::standard,
                      [&](double x) { return __nv_cvt_double_to_fp6(x, kind, cudaRoundNearest); });
    expect_same_values(format, [&](std::uint8_t code) {
      return __half2float(__nv_cvt_fp6_to_halfraw(code, kind));
    });
  }
  expect_same_codes(formats::e2m1, Overflow::standard, [](double x) {
    return __nv_cvt_double_to_fp4(x, __NV_E2M1, cudaRoundNearest);
  });
  expect_same_values(formats::e2m1, [](std::uint8_t code) {
    return __half2float(__nv_cvt_fp4_to_halfraw(code, __NV_E2M1));
  });
}

}  // namespace
}  // namespace halfcheck
